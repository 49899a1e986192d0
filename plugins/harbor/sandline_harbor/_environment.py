"""Harbor's environment interface, on a Sandline sandbox."""

import asyncio
import posixpath
import shlex
from collections.abc import AsyncIterator, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, override

from harbor.environments.base import (
    BaseEnvironment,
    ExecResult,
    OutputStream,
    SandboxBuildFailedError,
)
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.models.trial.paths import EnvironmentPaths

from sandline import InvalidRequest, Process, Sandbox
from sandline.plugin import together
from sandline_harbor import _fitness
from sandline_harbor._agent import AgentProcesses
from sandline_harbor._connection import Connection
from sandline_harbor._links import without_escaping_links
from sandline_harbor._options import SandlineOptions
from sandline_harbor._output import read_text

_LOGS = (EnvironmentPaths.agent_dir, EnvironmentPaths.verifier_dir, EnvironmentPaths.artifacts_dir)


class ExecTimeoutError(RuntimeError):
    """A `RuntimeError`, as from Harbor's own environments."""


class SandlineEnvironment(BaseEnvironment):
    """Runs a trial in the Sandline target given as `--environment-kwarg target=TARGET`."""

    options_model = SandlineOptions
    options: SandlineOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._connection: Connection | None = None
        self._own_names: set[str] = set()
        self._directory = "/"
        self._agents: list[AgentProcesses] = []
        """A step that follows a timeout starts another."""
        self._acting = ContextVar[AgentProcesses | None]("acting", default=None)

    @staticmethod
    @override
    def type() -> str:
        return "sandline"

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)  # or `start` refuses the target

    @classmethod
    @override
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(fractional_cpus=True)

    @override
    def _validate_definition(self) -> None:
        """Left to `start`: an error from the constructor would cancel the job's other trials."""

    @override
    async def start(self, force_build: bool) -> None:
        if self._host_mounts:
            raise SandboxBuildFailedError(
                "Sandline adds no mounts; give them in the target, as with namespace:?mount=DIR"
            )
        _fitness.check_task(self, self.options, force_build)
        directory = _fitness.working_directory(self) or ""
        self._connection = connection = Connection(self.options)
        try:
            await self._prepare(directory)
        except BaseException:
            self._connection = None  # or Harbor would collect logs that are another trial's
            await connection.close()
            raise

    async def _prepare(self, directory: str) -> None:
        async with self._sandbox() as box:
            survey = await _fitness.check_target(box, self, self.options)
            self._own_names = {survey.uid, survey.user, *(["root"] if survey.uid == "0" else [])}
            await _fitness.claim(box, self._user("root"))
        self._directory = posixpath.join(survey.directory, directory)
        await self._make_directories()
        await self._upload_environment_dir_after_start()
        if self._effective_cpus or self._effective_memory_mb or self._effective_storage_mb:
            self.logger.warning("The task's CPU, memory and storage sizes are not applied.")

    async def _make_directories(self) -> None:
        logs = self._ensure_dirs_command([*_LOGS, *self._mount_targets()])
        command = f"{logs} && mkdir -p -- {shlex.quote(self._directory)}"
        try:
            result = await self.exec(command, cwd="/", user="root")
        except InvalidRequest as error:  # this is the first command to carry the task's variables
            raise SandboxBuildFailedError(f"the task cannot run here: {error}") from error
        if result.return_code:
            raise SandboxBuildFailedError(
                f"cannot create the task's directories: {result.stderr!r}"
            )

    @override
    async def stop(self, delete: bool) -> None:
        connection, self._connection = self._connection, None
        if not connection:
            return
        agents, self._agents = self._agents, []
        try:
            await together(*(agent.release() for agent in agents))
        finally:
            await connection.close()
        # Or a separate verifier would grade artifacts that Harbor could not collect.
        connection.check()

    @contextmanager
    @override
    def scoped_exec_env(self, env: dict[str, str]) -> Generator[None]:
        """Harbor puts this around the agent's setup and its run, and nothing else.

        It is the only place that sees a timeout which falls between the agent's commands.
        """
        with super().scoped_exec_env(env):
            if self._acting.get() or not (connection := self._connection):
                yield
                return
            if not self._agents or self._agents[-1].ending:
                self._agents.append(AgentProcesses(connection))
            token = self._acting.set(agent := self._agents[-1])
            try:
                yield
            except asyncio.CancelledError:
                agent.end()
                raise
            except Exception as error:
                if isinstance(error, TimeoutError | ExecTimeoutError):
                    agent.end()
                connection.check()  # the true cause, whatever the agent made of it
                raise
            finally:
                self._acting.reset(token)
            connection.check()

    @override
    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        agent = self._acting.get()
        async with self._sandbox() as box, AsyncExitStack() as block:
            process = await block.enter_async_context(
                box.spawn(
                    ["bash", "-c", command],
                    cwd=self._path(cwd or ""),
                    env=self._merge_env(env),
                    user=self._user(self._resolve_user(user)),
                )
            )
            try:
                if agent:
                    agent.add(process)
                result = await self._finish(process, timeout_sec)
            except BaseException:
                await process.terminate()  # unlike leaving the block, it raises if any survive
                raise
            if agent:
                agent.keep(block)
            return result

    async def _finish(self, process: Process, timeout_sec: int | None) -> ExecResult:
        texts: dict[OutputStream, str] = {}

        async def read(name: OutputStream) -> None:
            texts[name] = await read_text(getattr(process, name), name, self._output_callback())

        try:
            async with asyncio.timeout(timeout_sec or None) as deadline:
                await together(process.stdin.close(), read("stdout"), read("stderr"))
                status = await process.wait_status()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ExecTimeoutError(f"Command timed out after {timeout_sec} seconds") from None
        return ExecResult(stdout=texts["stdout"], stderr=texts["stderr"], return_code=status)

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        async with self._sandbox() as box:
            destination = self._path(target_path)
            await box.upload(source_path, destination, atomic=False, user=self._user("root"))

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        async with self._sandbox() as box:
            with without_escaping_links(Path(target_path), self.logger):
                await box.download(self._path(source_path), target_path, user=self._user("root"))

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.download_file(source_dir, target_dir)

    @asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[Sandbox]:
        """Every call passes here, so none overtakes the ending of a timed-out agent."""
        if not (connection := self._connection):
            raise RuntimeError("the environment is not running")
        if agent := self._acting.get():
            agent.require_time_left()
        if ending := [agent.ending for agent in self._agents if agent.ending]:
            await asyncio.wait(ending)
        with connection.guarded():
            yield await connection.sandbox()

    def _user(self, user: str | int | None) -> str | int | None:
        """Being oneself takes no capability."""
        return None if user is None or str(user) in self._own_names else user

    def _path(self, path: str) -> str:
        return posixpath.join(self._directory, path)
