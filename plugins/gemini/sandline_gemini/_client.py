"""One request through google-genai, with everything that it would do unasked turned off."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from google import genai
from google.auth import exceptions as auth
from google.genai import errors, types

from sandline import AgentStep, InvalidRequest, Message, ToolSpec, normalize_step
from sandline.plugin import RequestFailed
from sandline_gemini import _requests
from sandline_gemini._json import Json, as_list, as_object, as_text, from_sdk
from sandline_gemini._options import GeminiOptions

_overheard: ContextVar[bytearray | None] = ContextVar("overheard", default=None)


async def _overhear(response: httpx2.Response) -> None:
    """Keep a stream's bytes: the SDK drops a chunk's error unless that is its first key."""
    if (copy := _overheard.get()) is not None:
        original = response.aiter_bytes

        async def copying(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            async for data in original(chunk_size):
                copy.extend(data)
                yield data

        response.aiter_bytes = copying  # type: ignore[method-assign, assignment]


def _errors_in(stream: bytearray) -> list[Json]:
    lines = [line for line in stream.splitlines() if line[:5] == b"data:" and b'"error"' in line]
    events = [as_object(_decode(line[5:].decode(errors="replace"))) for line in lines]
    return [{"error": event["error"]} for event in events if event.get("error")]


@asynccontextmanager
async def open_gemini(name: str, options: GeminiOptions) -> AsyncIterator["Gemini"]:
    # Left to itself the SDK picks aiohttp where that is installed, with other errors and retries.
    http = await asyncio.to_thread(
        httpx2.AsyncClient, timeout=None, event_hooks={"response": [_overhear]}
    )
    async with http:
        with await asyncio.to_thread(_client, options, http) as client:
            yield Gemini(client, name, options)


def _client(options: GeminiOptions, http: httpx2.AsyncClient) -> genai.Client:
    try:
        client = genai.Client(
            api_key=options.api_key.get_secret_value() if options.api_key else None,
            vertexai=options.vertex,
            project=options.project,
            location=options.location,
            http_options=types.HttpOptions(
                base_url=options.base_url,
                api_version=options.api_version,
                retry_options=types.HttpRetryOptions(attempts=1),
                httpx_async_client=http,
            ),
        )
    except (ValueError, auth.GoogleAuthError) as error:
        if "No API key" in str(error):
            raise InvalidRequest(
                "gemini has no API key; set GEMINI_API_KEY, or pass vertex=true for Vertex"
            ) from None
        raise InvalidRequest(f"gemini: {error}") from error
    if options.api == "interactions":
        _ = client.aio.interactions  # a slow import, best done off the event loop
    return client


class Gemini:
    def __init__(self, client: genai.Client, name: str, options: GeminiOptions) -> None:
        self._sdk = client.aio
        self._name = name
        self._options = options

    async def step(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> AgentStep:
        ask = self._interact if self._options.api == "interactions" else self._generate
        chunks: list[Any] = []
        try:
            async for chunk in ask(*_requests.split_continuation(messages), tools):
                chunks.append(from_sdk(chunk))
        except (auth.DefaultCredentialsError, auth.RefreshError) as error:
            raise InvalidRequest(f"gemini cannot log in to Vertex: {error}") from error
        except Exception as error:
            raise _failure(error, chunks) or error from None
        for chunk in chunks:  # an error can also come with HTTP 200
            if type(code := as_object(as_object(chunk).get("error")).get("code")) is int:
                raise RequestFailed(normalize_step("gemini", chunks), code, _retry_delay(chunk))
        return normalize_step("gemini", chunks)

    async def _generate(
        self, messages: Sequence[Message], token: str | None, tools: Sequence[ToolSpec]
    ) -> AsyncIterator[object]:
        options = self._options
        # The SDK's types would refuse a part newer than they are, and respell signatures.
        verbatim = _given(contents=_requests.contents(messages), continuationToken=token)
        declarations = [
            types.FunctionDeclaration(
                name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
            )
            for tool in tools
        ]
        thinking = _given(
            thinking_level=options.thinking_level, include_thoughts=options.include_thoughts or None
        )
        config = types.GenerateContentConfig(
            system_instruction=_requests.system_text(messages),
            tools=[types.Tool(function_declarations=declarations)] if tools else None,
            max_output_tokens=options.max_output_tokens,
            temperature=options.temperature,
            thinking_config=types.ThinkingConfig(**thinking) if thinking else None,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
            should_return_http_response=None if options.stream else True,
            http_options=types.HttpOptions(extra_body=verbatim),
        )
        request: Json = {"model": self._name, "contents": "replaced", "config": config}
        if options.stream:
            _overheard.set(stream := bytearray())
            try:
                async for chunk in await self._sdk.models.generate_content_stream(**request):
                    yield chunk
            finally:
                _overheard.set(None)
            for error in _errors_in(stream):
                yield error
        else:
            raw = (await self._sdk.models.generate_content(**request)).sdk_http_response
            yield _decode(raw.body or "" if raw else "")

    async def _interact(
        self, messages: Sequence[Message], token: str | None, tools: Sequence[ToolSpec]
    ) -> AsyncIterator[object]:
        options = self._options
        generation = _given(
            max_output_tokens=options.max_output_tokens,
            temperature=options.temperature,
            thinking_level=options.thinking_level,
            thinking_summaries="auto" if options.include_thoughts else None,
        )
        request = _given(
            model=self._name,
            input="replaced",
            extra_body={"input": _requests.steps(messages)},
            system_instruction=_requests.system_text(messages),
            tools=[{"type": "function", **tool.model_dump()} for tool in tools] or None,
            generation_config=generation or None,
            continuation_token=token,
            store=False,
            stream=options.stream,
            automatic_continuation=False,
        )
        reply: Any = await self._sdk.interactions.create(**request)
        if options.stream:
            async with reply:
                async for event in reply:
                    yield event
        else:
            yield reply


def _given(**settings: object) -> Json:
    return {name: value for name, value in settings.items() if value is not None}


def _decode(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return {"error": {"message": f"its reply is not JSON: {text[:200]!r}"}}


def _failure(error: Exception, chunks: list[Any]) -> RequestFailed | None:
    """Translate the errors of both APIs. Those of Interactions have no public classes."""
    response = getattr(error, "response", None)
    status: int | None
    if isinstance(response, httpx2.Response) and not response.is_success:
        # The response to a streamed interaction is spent, and only the error has its body.
        body = error.body if hasattr(error, "body") else getattr(error, "details", None)
        status = response.status_code
        body = body[0] if isinstance(body, list) and body else body
        problem = as_object(body).get("error") or str(as_object(body).get("message", body))[:200]
        details = problem if isinstance(problem, dict) else {"message": problem}
        body = {"error": {"code": status} | details}
        delay = _retry_delay(body) or response.headers.get("retry-after")
    elif isinstance(error, errors.APIError):  # inside a stream
        status = error.code if isinstance(error.code, int) else 200
        body, delay = error.details, _retry_delay(error.details)
    else:
        cause: BaseException | None = error
        while cause and not isinstance(cause, httpx2.TransportError | auth.TransportError):
            cause = cause.__cause__
        if not cause:
            return None
        if isinstance(cause, httpx2.LocalProtocolError | httpx2.UnsupportedProtocol):
            raise InvalidRequest("gemini cannot send its request; check the key and the base URL")
        why = f"the connection to Gemini failed ({type(cause).__name__}: {cause})"
        so_far = normalize_step("gemini", chunks)
        if so_far.stop_reason in ("malformed_tool_call", "blocked"):
            return RequestFailed(so_far)
        kept = so_far.model_dump(include={"text", "reasoning", "usage", "finish_reason"})
        return RequestFailed(AgentStep(stop_reason="error", error=why, **kept))
    return RequestFailed(normalize_step("gemini", [*chunks, body]), status, delay)


def _retry_delay(body: object) -> str | None:
    for detail in as_list(as_object(as_object(body).get("error")).get("details")):
        if delay := as_text(as_object(detail).get("retryDelay")):
            return delay.removesuffix("s")
    return None
