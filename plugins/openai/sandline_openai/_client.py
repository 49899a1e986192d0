"""Sends requests through the SDK. Sandline does the retrying and parses the raw reply itself."""

import os
from collections.abc import Sequence
from functools import partial

import httpx2
import openai

from sandline import AgentStep, InvalidRequest, Message, ToolSpec
from sandline.plugin import ModelRequest, RawReply, as_count
from sandline_openai._options import OpenAIOptions
from sandline_openai._reasons import ERROR_STATUSES
from sandline_openai._reply import normalize
from sandline_openai._requests import request_body


class ChatCompletions:
    def __init__(self, request: ModelRequest[OpenAIOptions]) -> None:
        if not request.api_key and not request.base_url:
            raise InvalidRequest(
                "openai has no API key; set OPENAI_API_KEY, or pass base_url for another server"
            )
        self.sdk = openai.AsyncOpenAI(
            api_key="unused",  # stops the SDK looking for a key; `_headers` sets the real one
            base_url=request.base_url or "https://api.openai.com/v1",
            max_retries=0,
            timeout=None,
        )
        self._completions = self.sdk.chat.completions.with_streaming_response
        self._request = request
        self._headers = _headers(request)

    async def step(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> AgentStep:
        body = request_body(self._request, messages, tools)
        limit = as_count(body.get("max_completion_tokens", body.get("max_tokens")))
        reply = RawReply(partial(normalize, limit=limit, has_tools=bool(tools)), ERROR_STATUSES)
        try:
            async with self._completions.create(
                model=self._request.name, messages=[], extra_body=body, extra_headers=self._headers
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
    key = f"Bearer {request.api_key.get_secret_value()}" if request.api_key else openai.omit
    headers = {name: openai.omit for name in withheld if name.lower() != "authorization"}
    return {**headers, "Authorization": key}
