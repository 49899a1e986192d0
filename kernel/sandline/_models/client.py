"""`ModelClient`: adds history checks, a timeout and retries to any provider."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from sandline._core import discovery
from sandline._core.errors import InvalidRequest, PluginError, SandlineError
from sandline._core.model_requests import Model, ModelOptions, ModelRequest, RequestFailed
from sandline._core.model_values import AgentStep, Message, ToolSpec, Usage
from sandline._models.credentials import key_advice
from sandline._models.features import Features, header_values
from sandline._models.history import replayable, with_unique_ids, with_unused_ids
from sandline._models.live_text import LiveText
from sandline._models.secrets import Secrets
from sandline._models.verdicts import with_leaked_call, with_overflow

_log = logging.getLogger("sandline")


class ModelClient:
    """A model opened by `open_model`. Calls may run concurrently."""

    def __init__(
        self,
        provider: str,
        model: Model,
        request: ModelRequest[ModelOptions],
        secrets: Secrets,
        features: Features,
    ) -> None:
        self.provider = provider
        self.name = request.name
        self.endpoint = request.endpoint
        self.secrets = secrets
        self.takes_images = "images" in features
        """Whether the provider can send images. The model behind it may still refuse them."""
        self._features = features
        # A server's error may quote any header.
        self._redact = (secrets | Secrets(header_values(request.options, only_keys=False))).redact
        self._model = model
        self._options = request.options
        self._lacks_key = bool(request.base_url) and not request.api_key

    def __repr__(self) -> str:
        return f"<ModelClient {self.provider}:{self.name}>"

    async def step(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        tool_choice: str | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> AgentStep:
        """Ask for the next reply. A failed request returns an error step; only misuse raises.

        Error steps in `messages` are not sent to the model. Nor are tool calls that have no
        results.

        `tool_choice` is `auto`, `none`, `required` or the name of one of `tools`.

        `on_text` is called with each piece of the reply's text, as it arrives. If a request is
        retried, the pieces start again from the beginning. Only the step says what the reply was.
        """
        history = replayable(messages, self.provider)
        if not all(isinstance(tool, ToolSpec) for tool in tools):
            raise InvalidRequest("tools is a list of sandline.ToolSpec")
        self._features.check_step(history, tools, tool_choice)
        if "call_ids" in self._features:
            history = with_unique_ids(history)
        has_tools = bool(tools or self._options.extra_body.get("tools"))
        attempts = 0
        abandoned: list[AgentStep] = []
        while True:
            attempts += 1
            live = LiveText(on_text) if on_text else None
            try:
                # APIs refuse a choice in a request that has no tools.
                step = await self._request(history, tools, tool_choice if has_tools else None, live)
                break
            except RequestFailed as failure:
                failure.step = with_overflow(_as_error(failure), failure.status)
                step, delay = self._explained(failure), self._delay(failure, attempts)
            finally:
                if live and live.error:
                    raise live.error from None
            if delay is None:
                break
            if delay > self._options.max_retry_delay:
                why = f"{step.error} (the server asks to wait {delay:g} s, past max_retry_delay)"
                step = step.model_copy(update={"error": why})
                break
            _log.warning("%s; trying again in %.1f s", self._redact(step.error or ""), delay)
            abandoned.append(step)
            await asyncio.sleep(delay)
        if live:
            live.finish(step.text)
        if has_tools:
            step = with_leaked_call(step, self._options)
        if "call_ids" in self._features:
            earlier = [m for m in (*messages, *history) if isinstance(m, AgentStep)]
            step = with_unused_ids(step, {call.id for m in earlier for call in m.tool_calls})
        return step.model_copy(
            update={
                "provider": self.provider,
                "model": step.model or self.name,
                "endpoint": self.endpoint,
                "attempts": attempts,
                "usage": _total_usage(step, abandoned),
                "error": step.error and self._redact(step.error),
            }
        )

    async def _request(
        self,
        history: list[Message],
        tools: Sequence[ToolSpec],
        tool_choice: str | None,
        live: LiveText | None,
    ) -> AgentStep:
        keywords: dict[str, Any] = {"tool_choice": tool_choice} if tool_choice else {}
        may_stream = self._options.stream or "stream" not in self._options.model_fields_set
        if live and may_stream and "on_text" in self._features:
            keywords["on_text"] = live.feed
        try:
            async with asyncio.timeout(self._options.timeout) as limit:
                step = await self._model.step(history, tools, **keywords)
        except (RequestFailed, SandlineError):
            raise
        except Exception as error:  # SDKs raise all sorts on a reply that they cannot parse
            why = f"the request failed ({type(error).__name__}: {error})"
            if limit.expired():
                why = f"no complete reply came within the timeout of {self._options.timeout:g} s"
            step = AgentStep(stop_reason="error", error=why)
        return with_overflow(checked_step(step, self.provider))

    def _explained(self, failure: RequestFailed) -> AgentStep:
        step = failure.step
        # Gemini refuses a key with 400.
        wants_key = failure.status in (401, 403) or re.search("(?i)api.key", step.error or "")
        if not (self._lacks_key and wants_key):
            return step
        advice = key_advice(discovery.load("provider", self.provider))
        return step.model_copy(update={"error": f"{step.error} ({advice})"})

    def _delay(self, failure: RequestFailed, attempts: int) -> float | None:
        """Seconds to wait before retrying, or None to give up."""
        status = failure.status
        may_pass = status is None or status in (408, 429) or (status >= 500 and status != 501)
        if not may_pass or failure.step.stop_reason != "error" or attempts > self._options.retries:
            return None
        if (asked := _seconds(failure.retry_after)) is not None:
            return asked
        backoff = 2.0 ** min(attempts - 1, 6) * random.uniform(0.75, 1.25)
        return min(backoff, self._options.max_retry_delay)


def _as_error(failure: RequestFailed) -> AgentStep:
    """A failed request is never an answer, whatever step the provider gave with it."""
    step = failure.step
    if step.error:
        return step
    why = f"the request failed (HTTP {failure.status})" if failure.status else "the request failed"
    return AgentStep(stop_reason="error", error=why, text=step.text, usage=step.usage)


def _total_usage(last: AgentStep, abandoned: list[AgentStep]) -> Usage:
    """Add the usage of retried requests that had begun to answer, since those are billed too."""
    begun = [s for s in abandoned if s.model or s.text or s.reasoning or s.usage != Usage()]
    return Usage.total(step.usage for step in (*begun, last))


def checked_step(step: object, provider: str) -> AgentStep:
    if not isinstance(step, AgentStep):
        raise PluginError(f"the {provider} plugin gave a {type(step).__name__}, not an AgentStep")
    return step


def _seconds(retry_after: float | str | None) -> float | None:
    from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

    if retry_after is None:
        return None
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        pass
    try:
        return max(0.0, parsedate_to_datetime(str(retry_after)).timestamp() - time.time())
    except ValueError:
        return None
