"""Sends requests through google-genai, with its automatic retries, calls and continuation off."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from google import genai
from google.auth import exceptions as auth
from google.genai import errors, types

from sandline import AgentStep, InvalidRequest, Message, ToolSpec
from sandline.plugin import ModelRequest, RawReply, as_list
from sandline_gemini import _requests
from sandline_gemini._json import Json
from sandline_gemini._normalize import normalize, streamed_text
from sandline_gemini._options import GeminiOptions


@dataclass
class _Recording:
    """The latest HTTP response that the current step has received."""

    reply: RawReply = field(default_factory=lambda: RawReply(normalize))
    status: int = 200
    headers: httpx2.Headers | None = None
    first_url: httpx2.URL | None = None
    on_chunk: Callable[[Json], object] | None = None


_recording: ContextVar[_Recording] = ContextVar("recording")


class _RecordingStream(httpx2.AsyncByteStream):
    """Yields a response's decompressed body, and copies each chunk into `reply`."""

    def __init__(self, response: httpx2.Response, reply: RawReply) -> None:
        self._source = httpx2.Response(
            response.status_code, headers=response.headers, stream=response.stream
        )
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._source.aiter_bytes():
            self._reply.feed(data)
            yield data

    async def aclose(self) -> None:
        await self._source.aclose()


async def _record_response(response: httpx2.Response) -> None:
    """An httpx2 response hook that records the body while the SDK reads it.

    The SDK drops some of the errors that a stream reports, and gives no access to the raw stream.
    """
    recording = _recording.get()
    # A new reply discards the body of an earlier redirect.
    recording.reply = RawReply(normalize, on_chunk=recording.on_chunk)
    recording.status, recording.headers = response.status_code, response.headers
    response.stream = _RecordingStream(response, recording.reply)
    response.headers.pop("Content-Encoding", None)  # the new stream is already decompressed


@asynccontextmanager
async def open_gemini(request: ModelRequest[GeminiOptions]) -> AsyncIterator["Gemini"]:
    base = urlsplit(request.base_url or "")
    headers = {n: value.get_secret_value() for n, value in request.options.extra_headers.items()}

    async def complete(sent: httpx2.Request) -> None:
        """Add the caller's headers and query. This hook serves both of the SDK's HTTP stacks."""
        recording = _recording.get()
        recording.first_url = first = recording.first_url or sent.url
        if (sent.url.scheme, sent.url.netloc) != (first.scheme, first.netloc):
            for name in headers:  # a redirect must not carry them to another server
                sent.headers.pop(name, None)
            return
        sent.headers.update(headers)
        if base.query:
            sent.url = sent.url.copy_merge_params(
                tuple(parse_qsl(base.query, keep_blank_values=True))
            )

    hooks: dict[str, list[Any]] = {"request": [complete], "response": [_record_response]}
    # By default the SDK uses aiohttp if it is installed, which has different errors and retries.
    http = await asyncio.to_thread(httpx2.AsyncClient, timeout=None, event_hooks=hooks)
    async with http:
        with await asyncio.to_thread(_client, request, http) as client:
            _check_url(request, client)
            yield Gemini(client, request.name, request.options)


def _client(request: ModelRequest[GeminiOptions], http: httpx2.AsyncClient) -> genai.Client:
    options = request.options
    # Pass only an explicit key. Without one, the SDK chooses between the environment's key and
    # a Vertex login.
    key = request.api_key.get_secret_value() if options.api_key and request.api_key else None
    if not (key or request.trusted or options.project):
        key = "none"  # stops the SDK from sending the environment's key to an untrusted URL
    # The SDK would append its path to a query, so a request hook adds that instead.
    url, has_query, _ = (request.base_url or "").partition("?")
    try:
        client = genai.Client(
            api_key=key,
            vertexai=options.vertex,
            project=options.project,
            location=options.location,
            http_options=types.HttpOptions(
                base_url=url if has_query else options.base_url,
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
        _ = client.aio.interactions  # triggers a slow import here, off the event loop
    return client


def _check_url(request: ModelRequest[GeminiOptions], client: genai.Client) -> None:
    """Raise if steps would report a different host from the one that the SDK contacts.

    The Gemini API and Vertex each have a URL variable. The SDK reads only the variable of the
    service in use, but `request.base_url` may have come from the other one.
    """
    if request.options.base_url or not request.base_url:
        return
    own, other = ("VERTEX", "GEMINI") if client.vertexai else ("GEMINI", "VERTEX")
    used = os.getenv(f"GOOGLE_{own}_BASE_URL", "").strip()
    if urlsplit(used).netloc != urlsplit(request.base_url).netloc:
        raise InvalidRequest(
            f"this model uses GOOGLE_{own}_BASE_URL, but GOOGLE_{other}_BASE_URL names a different "
            f"host; unset GOOGLE_{other}_BASE_URL, or pass base_url"
        )


class Gemini:
    def __init__(self, client: genai.Client, name: str, options: GeminiOptions) -> None:
        self._sdk = client.aio
        self._name = name
        self._options = options

    async def step(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        tool_choice: str | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> AgentStep:
        ask = self._interact if self._options.api == "interactions" else self._generate
        on_chunk = (lambda chunk: on_text(streamed_text(chunk))) if on_text else None
        _recording.set(recording := _Recording(on_chunk=on_chunk))
        stream = self._options.stream or on_text is not None
        try:
            await ask(*_requests.split_continuation(messages), tools, tool_choice, stream)
        except (auth.DefaultCredentialsError, auth.RefreshError) as error:
            raise InvalidRequest(f"gemini cannot log in to Vertex: {error}") from error
        except Exception as error:  # the Interactions API has no public exception classes
            if recording.status < 300 and not isinstance(error, errors.APIError):
                if cause := _broken_connection(error):
                    raise recording.reply.broken(cause) from None
                recording.reply.finish()  # raises if the reply itself reports an error
                raise
        return recording.reply.finish(recording.status, recording.headers)

    async def _generate(
        self,
        messages: Sequence[Message],
        token: str | None,
        tools: Sequence[ToolSpec],
        tool_choice: str | None,
        stream: bool,
    ) -> None:
        options = self._options
        # The conversation goes in extra_body, because the SDK's types would reject kinds of part
        # that they do not know, and would re-encode signatures.
        verbatim = _without_none(
            contents=_requests.contents(messages),
            continuationToken=token,
            toolConfig=tool_choice and _requests.tool_config(tool_choice),
        )
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in tools
        ]
        declared = [{"functionDeclarations": declarations}] if tools else []
        thinking = _without_none(
            thinking_level=options.thinking_level, include_thoughts=options.include_thoughts or None
        )
        config = types.GenerateContentConfig(
            system_instruction=_requests.system_text(messages),
            response_logprobs=options.logprobs or None,
            max_output_tokens=options.max_output_tokens,
            temperature=options.temperature,
            thinking_config=types.ThinkingConfig(**thinking) if thinking else None,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
            should_return_http_response=None if stream else True,
            http_options=types.HttpOptions(extra_body=self._body(verbatim, declared)),
        )
        request: Json = {"model": self._name, "contents": "replaced", "config": config}
        if stream:
            async for _ in await self._sdk.models.generate_content_stream(**request):
                pass
        else:
            await self._sdk.models.generate_content(**request)

    async def _interact(
        self,
        messages: Sequence[Message],
        token: str | None,
        tools: Sequence[ToolSpec],
        tool_choice: str | None,
        stream: bool,
    ) -> None:
        options = self._options
        generation = _without_none(
            max_output_tokens=options.max_output_tokens,
            temperature=options.temperature,
            thinking_level=options.thinking_level,
            thinking_summaries="auto" if options.include_thoughts else None,
            tool_choice=tool_choice and _requests.interaction_choice(tool_choice),
        )
        declared = [{"type": "function", **tool.model_dump()} for tool in tools]
        request = _without_none(
            model=self._name,
            input="replaced",
            extra_body=self._body({"input": _requests.steps(messages)}, declared),
            system_instruction=_requests.system_text(messages),
            generation_config=generation or None,
            continuation_token=token,
            store=False,
            stream=stream,
            automatic_continuation=False,
        )
        reply: Any = await self._sdk.interactions.create(**request)
        if stream:
            async with reply:
                async for _ in reply:
                    pass

    def _body(self, own: Json, tools: list[Json]) -> Json:
        extra = dict(self._options.extra_body)
        tools = tools + as_list(extra.pop("tools", None))
        # A toolConfig for server-side tools must not displace the caller's tool_choice.
        if "toolConfig" in own and isinstance(extra.get("toolConfig"), dict):
            extra["toolConfig"] = own["toolConfig"] | extra["toolConfig"]
        return own | extra | _without_none(tools=tools or None)


def _without_none(**settings: object) -> Json:
    return {name: value for name, value in settings.items() if value is not None}


def _broken_connection(error: BaseException | None) -> BaseException | None:
    while error and not isinstance(error, httpx2.TransportError | auth.TransportError):
        error = error.__cause__
    return error
