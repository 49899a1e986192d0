"""The agent loop."""

import asyncio
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Literal

import sandline
from sandline import AgentStep, Message, Sandbox, ToolSpec, UserMessage
from sandline.plugin import Model
from sandline_agent import _responder
from sandline_agent._builtin import SandboxTools
from sandline_agent._checks import check_arguments
from sandline_agent._events import Event, RunResult, RunStatus
from sandline_agent._images import advice_on_images
from sandline_agent._limits import COMMAND_TIMEOUT, MAX_STEPS, MAX_TOOL_OUTPUT, Limits
from sandline_agent._models import label, load_prices, secrets_of
from sandline_agent._output import Output
from sandline_agent._prices import Prices, cost_of
from sandline_agent._session import SessionShell
from sandline_agent._streaming import Streaming
from sandline_agent._tools import Toolbox
from sandline_agent._trace import SANDBOX_LOST, TraceWriter

Responder = Callable[[Sequence[Message]], Awaitable[str | None] | str | None]


class _Ended(Exception):
    def __init__(self, status: RunStatus, why: str | None) -> None:
        self.status = status
        self.why = why


async def run_agent(
    prompt: str,
    *,
    model: str | Model,
    sandbox: str | Sandbox,
    system: str | None = None,
    tools: Sequence[Callable[..., object]] = (),
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    responder: str | Model | Responder | None = None,
    max_steps: int = MAX_STEPS,
    timeout: float | None = None,
    max_cost: float | None = None,
    malformed_retries: int = 0,
    command_timeout: float | None = COMMAND_TIMEOUT,
    max_tool_output: int = MAX_TOOL_OUTPUT,
    prices: Prices | None = None,
    trace: str | os.PathLike[str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    session: bool = False,
    on_text: Callable[[str], object] | None = None,
    images: bool = True,
) -> RunResult:
    """Let `model` work on `prompt` in `sandbox`, and return how the run ended.

    `model` and `sandbox` can each be a string or an object that is already open.

    Check the result's `status`. A broken reply, a limit or a lost sandbox ends the run without
    raising an exception.

    With `session`, the shell tool keeps its directory and variables from one call to the next.

    With `images`, `read_file` shows images to a model whose provider takes them.

    `on_text` receives the text of the model's replies as it arrives, with keys redacted.

    `responder` decides whether to continue each time the model stops without calling a tool. It
    is either a model or a function. The function takes the messages so far, and returns the next
    user message, or None to end the run.
    """
    check_arguments(prompt, model, sandbox, responder, prices, on_text)
    limits = Limits.checked(
        max_steps=max_steps,
        timeout=timeout,
        max_cost=max_cost,
        malformed_retries=malformed_retries,
        command_timeout=command_timeout,
        max_tool_output=max_tool_output,
    )

    async with AsyncExitStack() as stack:
        if isinstance(model, str):
            model = await stack.enter_async_context(sandline.open_model(model))
        if isinstance(responder, str):
            responder = await stack.enter_async_context(sandline.open_model(responder))
        responder_prices = await load_prices(model, responder, prices, max_cost)
        secrets = secrets_of(model, responder)
        if isinstance(sandbox, str):
            sandbox = await stack.enter_async_context(sandline.connect(sandbox))
        output = Output(limits.max_tool_output, secrets)
        shows_images = images and getattr(model, "takes_images", False)
        builtin = SandboxTools(
            sandbox, output, env or {}, limits.command_timeout, cwd or "", shows_images
        )
        shell = await stack.enter_async_context(SessionShell(builtin)) if session else None
        toolbox = Toolbox(builtin, tools, shell)
        with TraceWriter(
            trace,
            prompt=prompt,
            model=label(model),
            system=system,
            secrets=secrets,
            on_event=on_event,
        ) as writer:
            messages: list[Message] = [sandline.SystemMessage(text=system)] if system else []
            messages.append(UserMessage(text=prompt))
            run = _Run(
                prompt,
                messages,
                Streaming(model, secrets, on_text) if on_text else model,
                prices,
                responder,
                responder_prices,
                toolbox,
                limits,
                writer,
            )
            return await run.run_to_end(builtin)


@dataclass
class _Run:
    prompt: str
    messages: list[Message]
    model: Model
    prices: Prices | None
    responder: Model | Responder | None
    responder_prices: Prices | None
    toolbox: Toolbox
    limits: Limits
    trace: TraceWriter

    async def run_to_end(self, builtin: SandboxTools) -> RunResult:
        try:
            async with asyncio.timeout(self.limits.timeout) as clock:
                await builtin.check_settings()
                answer = await self._loop()
        except _Ended as end:
            return self.trace.end(end.status, error=end.why)
        except SANDBOX_LOST as error:
            return self.trace.end("sandbox_lost", error=str(error))
        except TimeoutError:
            if not clock.expired():
                raise
            why = f"the run reached its limit of {self.limits.timeout:g} s"
            return self.trace.end("time_limit", error=why)
        return self.trace.end("completed", answer=answer)

    async def _loop(self) -> str:
        answer, retries = "", 0
        while True:
            self._check_limits()
            step = await self._ask(self.model, self.messages, self.toolbox.specs, "agent")
            if (
                step.stop_reason == "malformed_tool_call"
                and retries < self.limits.malformed_retries
            ):
                retries += 1
                self._check_limits()
                self.trace.retry(retries, self.limits.malformed_retries)
                continue
            if step.error:
                raise _Ended("error", step.error + advice_on_images(self.messages, step))
            if step.stop_reason == "length":
                why = f"the reply was cut off at the model's output limit ({step.finish_reason})"
                raise _Ended("output_limit", why)
            self.messages.append(step)
            answer, retries = answer + step.text, 0
            if step.stop_reason == "paused":
                continue
            for call in step.tool_calls:
                began = time.monotonic()
                result = await self.toolbox.dispatch(call)
                self.trace.tool_result(call.name, result, seconds=time.monotonic() - began)
                self.messages.append(result)
            if step.stop_reason == "done":
                if not (response := await self._respond(answer)):
                    return answer
                self.trace.message(response)
                self.messages.append(UserMessage(text=response))
            answer = ""

    def _check_limits(self) -> None:
        if self.trace.steps >= self.limits.max_steps:
            raise _Ended("step_limit", f"the run reached its limit of {self.trace.steps} steps")
        self._check_cost()

    def _check_cost(self) -> None:
        if (budget := self.limits.max_cost) is None or not self.trace.steps:
            return
        if not (cost := self.trace.cost):
            raise _Ended("cost_limit", "a step's cost is unknown, so max_cost cannot be enforced")
        if cost.usd >= budget:
            raise _Ended("cost_limit", f"the run has cost ${cost.usd:g}; its limit is ${budget:g}")

    async def _ask(
        self,
        model: Model,
        messages: list[Message],
        tools: list[ToolSpec],
        role: Literal["agent", "responder"],
    ) -> AgentStep:
        began = time.monotonic()
        try:
            step = await model.step(tuple(messages), tools)
        except asyncio.CancelledError:
            self.trace.abandoned_request()
            raise
        seconds = time.monotonic() - began
        cost = cost_of(step, self.prices if role == "agent" else self.responder_prices)
        self.trace.step(step, seconds=seconds, cost=cost, role=role)
        return step

    async def _respond(self, answer: str) -> str | None:
        if self.responder is None:
            return None
        if callable(self.responder):
            response = self.responder(tuple(self.messages))
            return await response if inspect.isawaitable(response) else response
        self._check_cost()
        question = _responder.question(self.prompt, answer)
        step = await self._ask(self.responder, question, [], "responder")
        should_continue = _responder.verdict(step.text) if step.stop_reason == "done" else None
        if should_continue is None:
            why = step.error or f"it said {step.text[:100]!r}"
            raise _Ended("error", f"the responder gave no verdict: {why}")
        return _responder.CONTINUE_MESSAGE if should_continue else None
