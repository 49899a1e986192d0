"""Runs one task: opens its sandbox, runs the agent, and scores the result."""

import logging
import shlex
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import sandline
from sandline import CommandResult, CommandTimeout, ModelClient, Sandbox, SandlineError
from sandline_agent._batch.results import Check, Failure, is_the_models_fault
from sandline_agent._batch.settings import Settings
from sandline_agent._batch.tasks import Task
from sandline_agent._batch.workspace import Workspace, score_of
from sandline_agent._builtin import SandboxTools
from sandline_agent._events import Event, RunResult
from sandline_agent._loop import run_agent
from sandline_agent._models import label, load_prices, open_models, secrets_of
from sandline_agent._output import Output
from sandline_agent._trace import TraceWriter, add_score

_log = logging.getLogger("sandline")

_RESUME_SECONDS = 300

_CHECK_OUTPUT_KEPT = 2000
_RUN_RESULT_FIELDS = {
    *("status", "error", "answer", "stop_reason", "finish_reason"),
    *("steps", "tool_calls", "usage", "cost"),
}

CONFIGURATION_ERRORS = (sandline.InvalidRequest, sandline.PluginError, sandline.Unsupported)
"""Errors that a retry cannot fix."""

Outcome = dict[str, Any]
"""The fields of a `TaskResult` that are known only after the task has run."""


class Executor(Protocol):
    """Runs tasks, either in this process (`Worker`) or on Ray."""

    @property
    def model(self) -> str: ...

    @property
    def endpoint(self) -> str | None: ...

    async def probe(self, task: Task) -> None: ...

    async def attempt(self, task: Task, trace: Path) -> Outcome: ...


@asynccontextmanager
async def open_worker(settings: Settings) -> AsyncIterator["Worker"]:
    async with open_models(settings.model, settings.responder) as (client, responder):
        await load_prices(client, responder, settings.prices, settings.limits.max_cost)
        yield Worker(settings, client, responder)


class Worker:
    def __init__(
        self, settings: Settings, client: ModelClient, responder: ModelClient | None
    ) -> None:
        self.settings = settings
        self.client = client
        self.responder = responder
        self.model = label(client)
        self.endpoint = client.endpoint
        self.secrets = secrets_of(client, responder)

    def connect(self, task: Task) -> AbstractAsyncContextManager[Sandbox]:
        return sandline.connect(task.target, via=self.settings.via, prefer_resume=_RESUME_SECONDS)

    async def probe(self, task: Task) -> None:
        """Raise if the task's sandbox cannot support an attempt. Leaves the sandbox unchanged."""
        async with self.connect(task) as box:
            if (
                self.settings.attempts > 1
                and task.in_place
                and "disposable" not in box.capabilities
            ):
                raise sandline.InvalidRequest(
                    "its attempts would all work in the target's own directory; give it "
                    '"in_place": false and its "files", or a target that creates a new sandbox'
                )
            await box.run("true", env=self.settings.env)
            await (await Workspace.claim(box, in_place=False)).release()
            if task.check and not task.keep_processes:
                await box.end_processes()

    async def attempt(self, task: Task, trace: Path) -> Outcome:
        """Run the task once, and report any failure in the outcome.

        Only cancellation and local `OSError`s, such as a full disk, propagate.
        """
        began = time.monotonic()
        attempt = _Attempt(self, task, trace, {})
        try:
            await attempt.run()
        except SandlineError as error:
            attempt.fail("sandbox_error", str(error))
        except Exception as error:  # a bug in a plugin must not block the other tasks
            if isinstance(error, OSError) and not isinstance(error, TimeoutError | ConnectionError):
                raise
            attempt.fail("worker_error", f"{type(error).__name__}: {error}")
        if not trace.exists():
            trace_failure(trace, task, self.model, attempt.outcome["error"])
        if (score := attempt.outcome.get("score")) is not None:
            add_score(trace, score)
        return attempt.outcome | {"seconds": time.monotonic() - began}


def trace_failure(trace: Path, task: Task, model: str, why: str) -> None:
    with TraceWriter(trace, prompt=task.prompt, model=model) as writer:
        writer.end("error", error=why)


@dataclass
class _Attempt:
    worker: Worker
    task: Task
    trace: Path
    outcome: Outcome

    def fail(self, status: Failure, why: str | None) -> None:
        self.outcome.update(
            status=status, score=None, error=why and self.worker.secrets.redact(why)
        )

    async def run(self) -> None:
        finished = False
        try:
            async with self.worker.connect(self.task) as box:
                workspace = await Workspace.claim(box, in_place=bool(self.task.in_place))
                self.outcome["directory"] = workspace.directory
                await workspace.put(self.task.files)
                if self.task.setup:
                    await self._set_up(workspace, self.task.setup)
                if await self._run_agent(workspace) and self.task.check:
                    await self._check(workspace, self.task.check)
                finished = True
        except SandlineError as error:
            if not finished:
                raise
            _log.warning("%s: its sandbox did not close cleanly: %s", self.task.id, error)

    async def _set_up(self, workspace: Workspace, command: str) -> None:
        shell, output = self._shell(workspace, self.task.setup_timeout)
        try:
            result = await shell.execute(command)
            problem = result.returncode and f"exited with {result.returncode}"
        except CommandTimeout as error:
            result, problem = error.result, f"did not finish within {self.task.setup_timeout:g} s"
        if problem:
            kept = _shortened(result, output)
            raise SandlineError(f"the setup {problem}; it printed {kept.stdout + kept.stderr!r}")

    def _shell(self, workspace: Workspace, timeout: float) -> tuple[SandboxTools, Output]:
        output, env = Output(_CHECK_OUTPUT_KEPT, self.worker.secrets), self.worker.settings.env
        return SandboxTools(workspace.box, output, env, timeout, workspace.directory), output

    async def _run_agent(self, workspace: Workspace) -> bool:
        """Run the agent. Return False if the sandbox or the provider failed."""
        settings = self.worker.settings
        result = await run_agent(
            self.task.prompt,
            model=self.worker.client,
            responder=self.worker.responder,
            sandbox=workspace.box,
            cwd=workspace.directory,
            system=settings.system,
            env=settings.env,
            prices=settings.prices,
            trace=self.trace,
            on_event=self._on_event,
            session=settings.session,
            images=settings.images,
            **settings.limits.model_dump(),
        )
        if result.status == "sandbox_lost":
            self.fail("sandbox_error", result.error)
        elif (
            result.status == "error"
            and settings.model_errors == "score"
            and is_the_models_fault(result.stop_reason, result.finish_reason)
        ):
            self.outcome["status"] = "model_error"
            return True
        elif _is_the_providers_fault(result):
            self.fail("provider_error", result.error)
            if not result.tool_calls:
                await workspace.release()
                self.outcome["directory"] = None
        else:
            return True
        return False

    def _on_event(self, event: Event) -> None:
        if isinstance(event, RunResult):  # this event arrives even if run_agent raises
            self.outcome.update(event.model_dump(include=_RUN_RESULT_FIELDS))

    async def _check(self, workspace: Workspace, command: str) -> None:
        await workspace.prepare_check(self.task)
        shell, output = self._shell(workspace, timeout := self.task.check_timeout)
        try:
            result = await shell.execute(command)
        except CommandTimeout as error:
            result = error.result
            self.fail("check_error", f"the check did not finish within {timeout:g} s")
        else:
            try:
                await _check_syntax(shell, command, result)
                self.outcome["score"] = score_of(self.task, result)
            except ValueError as error:
                self.fail("check_error", str(error))
        self.outcome["check"] = _shortened(result, output)


async def _check_syntax(shell: SandboxTools, command: str, result: CommandResult) -> None:
    """Raise if the check has a syntax error.

    A shell exits with 2 on a syntax error, but so do many programs on a wrong answer. To tell
    them apart, parse the command without running it.
    """
    parse_only = f'"$0" -n -c {shlex.quote(f" {command}")}'
    if result.returncode == 2 and (await shell.execute(parse_only)).returncode:
        raise ValueError("the check has a syntax error")


def _is_the_providers_fault(result: RunResult) -> bool:
    never_answered = result.status == "time_limit" and not result.steps
    gave_no_counts = result.status == "cost_limit" and not result.cost
    return result.status == "error" or never_answered or gave_no_counts


def _shortened(result: CommandResult, output: Output) -> Check:
    return Check(
        returncode=result.returncode,
        stdout=output.fit(result.stdout, dropped=result.stdout_dropped),
        stderr=output.fit(result.stderr, dropped=result.stderr_dropped),
    )
