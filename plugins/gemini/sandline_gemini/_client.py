"""One request through google-genai, with everything that it would do unasked turned off."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx2
from google import genai
from google.auth import exceptions as auth
from google.genai import errors, types

from sandline import AgentStep, InvalidRequest, Message, ToolSpec
from sandline.plugin import ModelRequest, RawReply
from sandline_gemini import _requests
from sandline_gemini._json import Json
from sandline_gemini._normalize import normalize
from sandline_gemini._options import GeminiOptions


@dataclass
class _Overheard:
    reply: RawReply = field(default_factory=lambda: RawReply(normalize))
    status: int = 200
    headers: httpx2.Headers | None = None


_overheard: ContextVar[_Overheard] = ContextVar("overheard")


async def _overhear(response: httpx2.Response) -> None:
    """Keep a reply's bytes: the SDK has no raw stream, and drops some of the errors in one."""
    heard, original = _overheard.get(), response.aiter_bytes
    heard.reply = reply = RawReply(normalize)  # this may follow a redirect
    heard.status, heard.headers = response.status_code, response.headers

    async def copying(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        del response.aiter_bytes  # a second reading repeats the first
        async for data in original(chunk_size):
            reply.feed(data)
            yield data

    response.aiter_bytes = copying  # type: ignore[method-assign, assignment]


@asynccontextmanager
async def open_gemini(request: ModelRequest[GeminiOptions]) -> AsyncIterator["Gemini"]:
    # Left to itself the SDK picks aiohttp where that is installed, with other errors and retries.
    http = await asyncio.to_thread(
        httpx2.AsyncClient, timeout=None, event_hooks={"response": [_overhear]}
    )
    async with http:
        with await asyncio.to_thread(_client, request, http) as client:
            _check_url(request, client)
            yield Gemini(client, request.name, request.options)


def _client(request: ModelRequest[GeminiOptions], http: httpx2.AsyncClient) -> genai.Client:
    options = request.options
    # Given no key, the SDK takes the environment's, and weighs it against a login to Vertex.
    key = request.api_key.get_secret_value() if options.api_key and request.api_key else None
    if not (key or request.trusted or options.project):
        key = "none"
    try:
        client = genai.Client(
            api_key=key,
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


def _check_url(request: ModelRequest[GeminiOptions], client: genai.Client) -> None:
    """The SDK heeds only its service's variable, and steps must not name the other one's host."""
    if request.options.base_url or not request.base_url:
        return
    own, other = ("VERTEX", "GEMINI") if client.vertexai else ("GEMINI", "VERTEX")
    used = os.getenv(f"GOOGLE_{own}_BASE_URL", "").strip()
    if urlsplit(used).netloc != urlsplit(request.base_url).netloc:
        raise InvalidRequest(
            f"GOOGLE_{own}_BASE_URL applies to this model, and the other service's URL differs; "
            f"unset GOOGLE_{other}_BASE_URL, or give base_url"
        )


class Gemini:
    def __init__(self, client: genai.Client, name: str, options: GeminiOptions) -> None:
        self._sdk = client.aio
        self._name = name
        self._options = options

    async def step(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> AgentStep:
        ask = self._interact if self._options.api == "interactions" else self._generate
        _overheard.set(heard := _Overheard())
        try:
            await ask(*_requests.split_continuation(messages), tools)
        except (auth.DefaultCredentialsError, auth.RefreshError) as error:
            raise InvalidRequest(f"gemini cannot log in to Vertex: {error}") from error
        except Exception as error:  # the errors of Interactions have no public classes
            if heard.status < 300 and not isinstance(error, errors.APIError):
                if cause := _broken_connection(error):
                    raise heard.reply.broken(cause) from None
                heard.reply.finish()  # raises if the reply itself says what went wrong
                raise
        return heard.reply.finish(heard.status, heard.headers)

    async def _generate(
        self, messages: Sequence[Message], token: str | None, tools: Sequence[ToolSpec]
    ) -> None:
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
            http_options=types.HttpOptions(extra_body=verbatim | options.extra_body),
        )
        request: Json = {"model": self._name, "contents": "replaced", "config": config}
        if options.stream:
            async for _ in await self._sdk.models.generate_content_stream(**request):
                pass
        else:
            await self._sdk.models.generate_content(**request)

    async def _interact(
        self, messages: Sequence[Message], token: str | None, tools: Sequence[ToolSpec]
    ) -> None:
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
            extra_body={"input": _requests.steps(messages)} | options.extra_body,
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
                async for _ in reply:
                    pass


def _given(**settings: object) -> Json:
    return {name: value for name, value in settings.items() if value is not None}


def _broken_connection(error: BaseException | None) -> BaseException | None:
    while error and not isinstance(error, httpx2.TransportError | auth.TransportError):
        error = error.__cause__
    return error
