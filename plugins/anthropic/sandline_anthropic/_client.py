"""Sends requests through the SDK. Sandline does the retrying and parses the raw reply itself."""

import os
from collections.abc import Callable, Sequence

import anthropic
import httpx2

from sandline import AgentStep, InvalidRequest, Message, ToolSpec
from sandline.plugin import ModelRequest, RawReply
from sandline_anthropic._options import AnthropicOptions
from sandline_anthropic._reply import normalize, streamed_text
from sandline_anthropic._requests import request_body

_STATUSES = {
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class Messages:
    def __init__(self, request: ModelRequest[AnthropicOptions]) -> None:
        if not request.api_key and not request.base_url:
            raise InvalidRequest("anthropic has no API key; set ANTHROPIC_API_KEY")
        key = request.api_key.get_secret_value() if request.api_key else None
        url, _, query = (request.base_url or "https://api.anthropic.com").partition("?")
        self.sdk = anthropic.AsyncAnthropic(
            api_key="unused",  # stops the SDK looking for a login; the header below has the key
            base_url=url,
            # The SDK's default_query cannot repeat a name.
            http_client=anthropic.DefaultAsyncHttpxClient(params=query),
            max_retries=0,
            timeout=None,
        )
        self._messages = self.sdk.messages.with_streaming_response
        self._request = request
        # The SDK takes these headers from the environment. Withhold them from an untrusted URL.
        custom = [] if request.trusted else os.getenv("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
        self._headers: dict[str, str | anthropic.Omit] = {
            **{line.partition(":")[0].strip(): anthropic.omit for line in custom},
            "Authorization": f"Bearer {key}" if key else anthropic.omit,
            **{name: v.get_secret_value() for name, v in request.options.extra_headers.items()},
        }

    async def step(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        tool_choice: str | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> AgentStep:
        body = request_body(self._request.options, messages, tools, tool_choice, bool(on_text))
        on_chunk = (lambda chunk: on_text(streamed_text(chunk))) if on_text else None
        reply = RawReply(normalize, _STATUSES, on_chunk=on_chunk)
        try:
            async with self._messages.create(
                model=self._request.name,
                max_tokens=self._request.options.max_output_tokens,
                messages=[],
                extra_body=body,
                extra_headers=self._headers,
            ) as response:
                async for data in response.iter_bytes():
                    reply.feed(data)
        except anthropic.APIStatusError as error:
            reply.feed(error.response.content)
            return reply.finish(error.status_code, error.response.headers)
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            raise reply.broken(error) from None
        return reply.finish(response.status_code, response.headers)
