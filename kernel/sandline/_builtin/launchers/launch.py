"""`launch`, and the connection that it yields."""

import asyncio
import dataclasses
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

from sandline._builtin.launchers.link import LaunchedCommand, Link, LinkInfo
from sandline._builtin.launchers.python import jobs, ports
from sandline._builtin.launchers.python.link import PythonLink
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import OpenShell, Shell, ShellRequest
from sandline._builtin.launchers.user_connection import UserConnection
from sandline._builtin.scripts import script
from sandline._core.errors import ConnectFailed, SandlineError, Unsupported
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import (
    Capability,
    Connection,
    EndRequest,
    FileOperation,
    JobRequest,
    ListJobsRequest,
    PortRequest,
    RawProcess,
    SnapshotRequest,
    SpawnRequest,
    StartJobRequest,
    StatusRequest,
)
from sandline._core.tasks import logger, uninterrupted
from sandline._core.values import Job
from sandline._sandbox.transports import ConnectRequest

_Snapshot = Callable[[SnapshotRequest], AbstractAsyncContextManager[str]]


@asynccontextmanager
async def launch(
    request: ConnectRequest[Any],
    open_shell: OpenShell,
    *,
    capabilities: Collection[Capability] = (),
    services: Mapping[str, str] | None = None,
    has_stopped: Callable[[], Awaitable[bool]] | None = None,
    snapshot: _Snapshot | None = None,
) -> AsyncIterator[Connection]:
    """Build a connection that keeps the whole contract, given a function that opens shells.

    `open_shell` may be called many times, concurrently, and again after the connection breaks. It
    raises `ConnectFailed` if it cannot open a shell. Its shells must run on one machine, see one
    another in /proc, and not start with TERM ignored. Commands start in `request.target.path`, or
    else in the shells' own directory.

    `capabilities` says what the shells can do. Include `terminal` and `user` if `open_shell`
    honours those fields of its request. Without them, the launcher supplies those itself where it
    can. Include `link` if the connection can break while the sandbox keeps running. Other
    capabilities, and `services`, are passed on to the `Sandbox`.

    With the option `resume`, calls wait while `open_shell` fails. If you can tell that the sandbox
    itself has stopped, pass `has_stopped`, so that they raise at once. It must not raise.

    `snapshot` implements the hook `sandline_snapshot`, and adds that capability.
    """
    settings = ShellSettings.of(request, open_shell, capabilities)
    if has_stopped:
        settings = dataclasses.replace(settings, has_stopped=has_stopped)
    async with launch_with(settings, frozenset(capabilities), services, snapshot) as connection:
        yield connection


@asynccontextmanager
async def launch_with(
    settings: ShellSettings,
    native: frozenset[Capability] = frozenset(),
    services: Mapping[str, str] | None = None,
    snapshot: _Snapshot | None = None,
) -> AsyncIterator[Connection]:
    users: dict[str | None, UserConnection] = {None: UserConnection(settings)}
    try:
        info = await (await users[None].link()).ready()
        yield _Launcher(
            settings, info, users, native, {} if services is None else services, snapshot
        )
    except BaseException:
        try:
            await uninterrupted(_close(users.values()))
        except SandlineError as error:  # must not replace the caller's own exception
            logger.warning("could not confirm that the sandbox has closed: %s", error)
        raise
    await uninterrupted(_close(users.values()))


async def _close(users: Collection[UserConnection]) -> None:
    closing = [user.close() for user in users]
    for outcome in await asyncio.gather(*closing, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


class _Launcher:
    def __init__(
        self,
        settings: ShellSettings,
        info: LinkInfo,
        users: dict[str | None, UserConnection],
        native: frozenset[Capability],
        services: Mapping[str, str],
        snapshot: _Snapshot | None,
    ) -> None:
        self._snapshot = snapshot
        self.services = services
        self._running: set[LaunchedCommand] = set()
        self._settings = settings
        self._directory = info.directory
        self._serves_other_users = info.serves_other_users
        self._users = users
        self._native = self.capabilities = native
        if info.can_switch_user or settings.options.sudo:
            self.capabilities |= {"user"}
        if snapshot:
            self.capabilities |= {"snapshot"}
        if info.launcher == "python":
            self.capabilities |= {"terminal", "jobs", "ports"}
            if settings.has_link:
                self.capabilities |= {"resume"}

    @property
    def resume(self) -> float:
        return self._settings.longest_outage if self.launcher == "python" else 0

    @property
    def launcher(self) -> str:
        return "python" if isinstance(self._users[None].latest, PythonLink) else "sh"

    @hookimpl
    async def sandline_spawn(self, request: SpawnRequest) -> RawProcess:
        link = await self._link(request.user)
        if request.terminal and not (isinstance(link, PythonLink) or "terminal" in self._native):
            raise Unsupported("a terminal needs the sandbox's Python, which no longer runs")
        command = await link.spawn(request, self._directory_of(request))
        if len(self._running) == 1:
            next(iter(self._running)).ran_alone = False
        command.ran_alone = not self._running
        self._running.add(command)
        return command

    @hookimpl
    async def sandline_wait_status(self, request: StatusRequest) -> int:
        command = cast(LaunchedCommand, request.process)
        try:
            return await command.status.get()
        finally:
            self._running.discard(command)

    @hookimpl
    async def sandline_end_processes(self, request: EndRequest) -> None:
        for user in list(self._users.values()):
            if user.latest:
                await (await user.link()).stop_all()

    @hookimpl
    async def _sandline_file_operation(self, request: FileOperation) -> list[str] | None:
        link = await self._link(request.user)
        return await link.perform(request) if isinstance(link, PythonLink) else None

    @hookimpl
    async def sandline_start_job(self, request: StartJobRequest) -> Job:
        link = await self._own_python_link()
        if request.command.user is not None and not (await link.ready()).can_switch_user:
            raise Unsupported("only root can start a job as another user; connect as that user")
        if self._settings.before_job:
            await self._settings.before_job()
        return await jobs.start(link, request, self._directory_of(request.command))

    @hookimpl
    async def sandline_list_jobs(self, request: ListJobsRequest) -> list[Job]:
        return await jobs.list_all(await self._own_python_link())

    @hookimpl
    async def sandline_attach_job(self, request: JobRequest) -> RawProcess:
        return jobs.AttachedJob(await self._own_python_link(), request.id)

    @hookimpl
    async def sandline_remove_job(self, request: JobRequest) -> None:
        await jobs.remove(await self._own_python_link(), request.id)

    @hookimpl
    def sandline_forward_local(self, request: PortRequest) -> AbstractAsyncContextManager[int]:
        return ports.forward_local(self._own_python_link, request)

    @hookimpl
    @asynccontextmanager
    async def sandline_forward_remote(self, request: PortRequest) -> AsyncIterator[int]:
        async with ports.forward_remote(await self._own_python_link(), request) as port:
            yield port

    @hookimpl
    def sandline_snapshot(self, request: SnapshotRequest) -> AbstractAsyncContextManager[str]:
        assert self._snapshot  # the kernel has checked the capability
        return self._snapshot(request)

    def _directory_of(self, request: SpawnRequest) -> str:
        return posixpath.join(self._directory, request.cwd) if request.cwd else self._directory

    async def _own_python_link(self) -> PythonLink:
        """Jobs and ports belong to the account that connected, whichever user a job runs as."""
        link = await self._users[None].link()
        if not isinstance(link, PythonLink):
            raise Unsupported("jobs and ports need the sandbox's Python, which no longer runs")
        return link

    async def _link(self, user: str | None) -> Link:
        if user is None or self._serves_other_users:
            link = await self._users[None].link()
            if user is None or (await link.ready()).serves_other_users:
                return link
        if user not in self._users:
            self._users[user] = UserConnection(self._settings_for(user))
        try:
            return await self._users[user].link()
        except ConnectFailed as error:
            raise ConnectFailed(f"cannot run as the user {user!r}: {error}") from error

    def _settings_for(self, user: str) -> ShellSettings:
        """The user gets a launcher of its own, so it owns its pipes and processes."""

        def open_shell(shell: ShellRequest) -> AbstractAsyncContextManager[Shell]:
            if self._settings.transport_has_users:
                return self._settings.open_shell(dataclasses.replace(shell, user=user))
            switch = script("launchers/sh/switch_user.sh").replace("\n", " ")
            argv = ("sh", "-c", switch, "sh", user, self._directory, *shell.argv)
            return self._settings.open_shell(dataclasses.replace(shell, argv=argv))

        settings = self._settings.for_other_user(open_shell, self._directory)
        if self.launcher == "sh":
            options = settings.options.model_copy(update={"launcher": "sh", "resume": 0})
            return dataclasses.replace(settings, options=options)
        return settings
