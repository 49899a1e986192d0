"""`ModelClient`: adds history checks, a timeout and retries to any provider."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable, Sequence

from sandline._core import discovery
from sandline._core.errors import InvalidRequest, PluginError, SandlineError
from sandline._core.model_requests import Model, ModelOptions, ModelRequest, RequestFailed
from sandline._core.model_values import AgentStep, Message, ToolSpec, Usage
from sandline._models.credentials import key_advice
from sandline._models.history import replayable
from sandline._models.secrets import Secrets

_log = logging.getLogger("sandline")


class ModelClient:
    """A model opened by `open_model`. Calls may run concurrently."""

    def __init__(
        self, provider: str, model: Model, request: ModelRequest[ModelOptions], secrets: Secrets
    ) -> None:
        self.provider = provider
        self.name = request.name
        self.endpoint = request.endpoint
        self.secrets = secrets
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
        on_text: Callable[[str], object] | None = None,
    ) -> AgentStep:
        """Ask for the next reply. A failed request returns an error step; only misuse raises.

        Error steps in `messages` are not sent to the model. Nor are tool calls that have no
        results.

        `on_text` is called with each piece of the reply's text, as it arrives.
        """
        history = replayable(messages, self.provider)
        if not all(isinstance(tool, ToolSpec) for tool in tools):
            raise InvalidRequest("tools is a list of sandline.ToolSpec")
        attempts = 0
        abandoned: list[AgentStep] = []
        while True:
            attempts += 1
            try:
                step = await self._request(history, tools)
                break
            except RequestFailed as failure:
                step, delay = self._explained(failure), self._delay(failure, attempts)
            if delay is None:
                break
            if delay > self._options.max_retry_delay:
                why = f"{step.error} (the server asks to wait {delay:g} s, past max_retry_delay)"
                step = step.model_copy(update={"error": why})
                break
            _log.warning("%s; trying again in %.1f s", self.secrets.redact(step.error or ""), delay)
            abandoned.append(step)
            await asyncio.sleep(delay)
        if on_text and step.text:
            on_text(step.text)
        return step.model_copy(
            update={
                "provider": self.provider,
                "model": step.model or self.name,
                "endpoint": self.endpoint,
                "attempts": attempts,
                "usage": _total_usage(step, abandoned),
                "error": step.error and self.secrets.redact(step.error),
            }
        )

    async def _request(self, history: list[Message], tools: Sequence[ToolSpec]) -> AgentStep:
        try:
            async with asyncio.timeout(self._options.timeout) as limit:
                step = await self._model.step(history, tools)
        except (RequestFailed, SandlineError):
            raise
        except Exception as error:  # SDKs raise all sorts on a reply that they cannot parse
            why = f"the request failed ({type(error).__name__}: {error})"
            if limit.expired():
                why = f"no complete reply came within the timeout of {self._options.timeout:g} s"
            return AgentStep(stop_reason="error", error=why)
        return checked_step(step, self.provider)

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
