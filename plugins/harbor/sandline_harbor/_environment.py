"""Implements Harbor's environment interface on a Sandline sandbox."""

import asyncio
import posixpath
import shlex
import tempfile
from collections.abc import AsyncIterator, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, override

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import (
    BaseEnvironment,
    ExecResult,
    SandboxBuildFailedError,
)
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import COMPOSE_FILE_NAME
from harbor.models.task.config import NetworkPolicy

from sandline import InvalidRequest, Sandbox
from sandline.plugin import together
from sandline_harbor import _fitness, _plan, _services
from sandline_harbor._agent import AgentProcesses
from sandline_harbor._compose import LOGS
from sandline_harbor._connection import Connection
from sandline_harbor._links import without_escaping_links
from sandline_harbor._options import SandlineOptions
from sandline_harbor._output import ExecTimeoutError, collect, merging


class SandlineEnvironment(BaseEnvironment):
    """Runs a trial in the Sandline target given as `--environment-kwarg target=TARGET`."""

    options_model = SandlineOptions
    options: SandlineOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._connection: Connection | None = None
        self._own_names: set[str] = set()
        self._directory = "/"
        self._is_main_stopped = False
        self._agents: list[AgentProcesses] = []
        """The last entry is the current one. After a timeout, the next step adds a new entry."""
        self._acting = ContextVar[AgentProcesses | None]("acting", default=None)

    @staticmethod
    @override
    def type() -> str:
        return "sandline"

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        """Claim these for every target, so that Harbor leaves it to `start` to refuse a task."""
        return EnvironmentCapabilities(
            disable_internet=True, docker_compose=True, dynamic_network_policy=True
        )

    @classmethod
    @override
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    def _leave_to_start(self, network_policy: NetworkPolicy | None = None) -> None:
        """Replaces the checks that Harbor runs in the constructor. `start` does them instead.

        An error from the constructor would show a traceback, and cancel the job's other trials.
        """

    _validate_definition = _validate_windows_support = _leave_to_start
    _validate_gpu_support = _validate_tpu_support = _leave_to_start
    validate_network_policy_support = _leave_to_start

    @property
    @override
    def _uses_compose(self) -> bool:
        has_file = (self.environment_dir / COMPOSE_FILE_NAME).exists()
        return has_file or bool(self.extra_docker_compose_paths)

    @override
    async def start(self, force_build: bool) -> None:
        _fitness.check_support(self)
        with tempfile.TemporaryDirectory(prefix="sandline-") as scratch:
            try:
                plan = _plan.choose(self, self.options, force_build, Path(scratch))
            except InvalidRequest as error:
                raise SandboxBuildFailedError(f"the target cannot be used: {error}") from error
            self._connection = connection = Connection(plan, self.options.via)
            self._is_main_stopped = False
            try:
                await self._prepare(plan)
            except BaseException:
                self._connection = None  # otherwise Harbor could collect another trial's logs
                await connection.close()
                raise

    async def _prepare(self, plan: _plan.Plan) -> None:
        async with self._sandbox() as box:
            if plan.is_made:
                survey = await _fitness.survey_of(box)
            else:
                survey = await _fitness.check_target(box, self, self.options)
            self._own_names = {survey.uid, survey.user, *(["root"] if survey.uid == "0" else [])}
            if not plan.is_made:
                await _fitness.claim(box, self._user("root"))
        self._directory = posixpath.join(survey.directory, plan.directory or "")
        await self._make_directories()
        await self._upload_environment_dir_after_start()
        sizes = (self._effective_cpus, self._effective_memory_mb, self._effective_storage_mb)
        if any(sizes) and not plan.is_made:
            self.logger.warning("This target ignores the task's CPU, memory and storage limits.")

    async def _make_directories(self) -> None:
        logs = self._ensure_dirs_command([*LOGS.values(), *self._mount_targets(writable_only=True)])
        command = f"{logs} && mkdir -p -- {shlex.quote(self._directory)}"
        try:
            result = await self.exec(command, cwd="/", user="root")
        except InvalidRequest as error:  # this is the first command to carry the task's variables
            raise SandboxBuildFailedError(f"the task cannot run here: {error}") from error
        if result.return_code:
            raise SandboxBuildFailedError(
                f"cannot create the task's directories: {result.stderr or result.stdout!r}"
            )

    @override
    async def stop(self, delete: bool) -> None:
        connection, self._connection = self._connection, None
        if not connection:
            return
        try:
            await self._release_agents()
            if not delete:
                await _services.keep_volumes(connection)
        finally:
            await connection.close()
        # Raise if the sandbox failed. Otherwise a separate verifier would grade the trial, even
        # though Harbor could not collect its artifacts.
        connection.check()

    async def _release_agents(self) -> None:
        agents, self._agents = self._agents, []
        await together(*(agent.release() for agent in agents))

    @contextmanager
    @override
    def scoped_exec_env(self, env: dict[str, str]) -> Generator[None]:
        """Track the agent's commands, and kill their processes if the agent times out.

        Harbor wraps the agent's setup and its run in this context, and nothing else. If a timeout
        falls between two of the agent's commands, this is the only place where we can see it.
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
                connection.check()  # if the sandbox failed, raise that instead of the agent's error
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
        agent, plan = self._acting.get(), self._running().plan
        variables = dict((self._merge_env(env) or {}).items() - plan.variables.items())
        async with self._sandbox() as box, AsyncExitStack() as block:
            process = await block.enter_async_context(
                box.spawn(
                    ["bash", "-c", merging(command) if plan.is_made else command],
                    cwd=self._path(cwd or ""),
                    env=variables,
                    user=self._user(self._resolve_user(user)),
                )
            )
            try:
                if agent:
                    agent.add(process)
                result = await collect(
                    process, timeout_sec, self._output_callback(), merged=plan.is_made
                )
            except BaseException:
                await process.terminate()  # unlike leaving the block, raises if a process survives
                raise
            if agent:
                agent.keep(block)
            return result

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        async with self._sandbox() as box:
            destination, root = self._path(target_path), self._user("root")
            try:
                await box.upload(source_path, destination, atomic=False, user=root)
            except IsADirectoryError:  # as with `docker cp`, put the file in that directory
                inside = posixpath.join(destination, Path(source_path).name)
                await box.upload(source_path, inside, atomic=False, user=root)

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        async with self._sandbox() as box:
            destination = self._path(target_dir)
            await box.upload(source_dir, destination, atomic=False, user=self._user("root"))

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        if self._is_main_stopped:
            await self._download_from(MAIN_SERVICE_NAME, self._path(source_path), target_path)
            return
        async with self._sandbox() as box:
            with without_escaping_links(Path(target_path), self.logger):
                await box.download(self._path(source_path), target_path, user=self._user("root"))

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.download_file(source_dir, target_dir)

    @override
    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if service in (None, MAIN_SERVICE_NAME):
            return await self.exec(command, cwd, env, timeout_sec, user)
        async with (
            _services.connect(self._running(), str(service)) as box,
            box.spawn(["sh", "-c", merging(command)], cwd=cwd, env=env, user=user) as process,
        ):
            return await collect(process, timeout_sec, self._output_callback(), merged=True)

    @override
    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        if service in (None, MAIN_SERVICE_NAME):
            await self.download_file(source_path, target_path)
        else:
            await self._download_from(str(service), source_path, target_path)

    @override
    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self.service_download_file(source_dir, target_dir, service=service)

    async def _download_from(self, service: str, source: str, destination: Path | str) -> None:
        services = await _services.of(connection := self._running())
        with connection.guarded(), without_escaping_links(Path(destination), self.logger):
            await services.download(service, source, destination)

    @override
    async def stop_service(self, service: str) -> None:
        services = await _services.of(connection := self._running())
        if service == MAIN_SERVICE_NAME:
            await self._release_agents()
            connection.stop_watching()
            self._is_main_stopped = True
        with connection.guarded():
            await services.stop(service)

    def _running(self) -> Connection:
        if not self._connection:
            raise RuntimeError("the environment is not running")
        return self._connection

    @asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[Sandbox]:
        """Yield the sandbox for a call, once any timed-out agent's processes have been killed."""
        connection = self._running()
        if self._is_main_stopped:
            raise RuntimeError("the main service has been stopped")
        if agent := self._acting.get():
            agent.require_time_left()
        if ending := [agent.ending for agent in self._agents if agent.ending]:
            await asyncio.wait(ending)
        with connection.guarded():
            yield await connection.sandbox()

    def _user(self, user: str | int | None) -> str | int | None:
        """Return None for the sandbox's own user, which needs no `user` capability."""
        return None if user is None or str(user) in self._own_names else user

    def _path(self, path: str) -> str:
        return posixpath.join(self._directory, path)
