"""Sends requests through the SDK. Sandline does the retrying and parses the raw reply itself."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import httpx2
import openai

from sandline import AgentStep, InvalidRequest, Message, ToolSpec
from sandline.plugin import ModelRequest, RawReply, RequestFailed, as_count
from sandline_openai import _reply, _requests, _responses_reply, _responses_requests
from sandline_openai._endpoint import is_azure, split_url, takes_bearer, uses_responses
from sandline_openai._message import Json
from sandline_openai._options import OpenAIOptions
from sandline_openai._reasons import ERROR_STATUSES


class OpenAIModel:
    def __init__(self, request: ModelRequest[OpenAIOptions]) -> None:
        if not request.api_key and not request.base_url:
            raise InvalidRequest(
                "openai has no API key; set OPENAI_API_KEY, or pass base_url for another server"
            )
        self._responses = uses_responses(request)
        url, query = split_url(request.base_url or "https://api.openai.com/v1", self._responses)
        self.sdk = openai.AsyncOpenAI(
            api_key="unused",  # stops the SDK looking for a key; `_headers` sets the real one
            base_url=url,
            # The SDK's default_query cannot repeat a name.
            http_client=openai.DefaultAsyncHttpxClient(params=query),
            max_retries=0,
            timeout=None,
        )
        self._create: Callable[..., Any] = (
            self.sdk.responses.with_streaming_response.create
            if self._responses
            else partial(self.sdk.chat.completions.with_streaming_response.create, messages=[])
        )
        self._refuses_max_tokens = False
        self._request = request
        self._headers = _headers(request)

    async def step(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        tool_choice: str | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> AgentStep:
        options = self._request.options
        # Some servers refuse to stream token ids or log-probabilities, or leave some out.
        stream = options.stream or bool(on_text and not options.token_ids and not options.logprobs)
        build = (_responses_requests if self._responses else _requests).request_body
        body = build(self._request, messages, tools, tool_choice, stream)
        if self._refuses_max_tokens and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        try:
            return await self._send(body, on_text)
        except RequestFailed as failure:
            raise self._reconsidered(failure, body) from None

    def _reconsidered(self, failure: RequestFailed, body: Json) -> RequestFailed:
        why = failure.step.error or ""
        if failure.status != 400 or self._responses:
            return failure
        if "max_tokens" in body and "unsupported_parameter" in why and "max_tokens" in why:
            self._refuses_max_tokens = True  # a proxy hides that this is OpenAI or Azure
            return RequestFailed(failure.step, retry_after=0)
        if "/responses" in why or ("reasoning_effort" in why and "tools" in why):
            failure.step = failure.step.model_copy(
                update={"error": f"{why} (add the option api=responses)"}
            )
        return failure

    async def _send(self, body: Json, on_text: Callable[[str], object] | None) -> AgentStep:
        names = ("max_output_tokens", "max_completion_tokens", "max_tokens")
        limit = next((as_count(body[name]) for name in names if name in body), None)
        parser = _responses_reply if self._responses else _reply
        on_chunk = (lambda chunk: on_text(parser.streamed_text(chunk))) if on_text else None
        reply = RawReply(partial(parser.normalize, limit=limit), ERROR_STATUSES, on_chunk=on_chunk)
        try:
            async with self._create(
                model=self._request.name, extra_body=body, extra_headers=self._headers
            ) as response:
                async for data in response.iter_bytes():
                    reply.feed(data)
        except openai.APIStatusError as error:
            reply.feed(error.response.content)
            return reply.finish(error.status_code, error.response.headers)
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            raise reply.broken(error) from None
        return reply.finish(response.status_code, response.headers)


def _headers(request: ModelRequest[OpenAIOptions]) -> dict[str, str | openai.Omit]:
    withheld = []
    if not request.trusted:  # withhold the headers that the SDK takes from the environment
        custom = os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
        withheld = [line.partition(":")[0].strip() for line in custom]
        withheld += ["OpenAI-Organization", "OpenAI-Project"]
    headers: dict[str, str | openai.Omit] = dict.fromkeys(map(str.lower, withheld), openai.omit)
    headers.pop("authorization", None)
    headers["Authorization"] = openai.omit
    if request.api_key:
        key, url = request.api_key.get_secret_value(), request.base_url or ""
        headers |= {"api-key": key} if is_azure(url) else {}
        headers |= {"Authorization": f"Bearer {key}"} if takes_bearer(url) else {}
    for name, value in request.options.extra_headers.items():
        headers = {own: v for own, v in headers.items() if own.lower() != name.lower()}
        headers[name] = value.get_secret_value()
    return headers
