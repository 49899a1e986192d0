"""`launch`, and the connection that it yields."""

import asyncio
import dataclasses
import posixpath
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.sh.command import Command
from sandline._builtin.launchers.sh.supervisor import RemoteInfo
from sandline._builtin.launchers.shell import OpenShell, Shell, ShellRequest
from sandline._builtin.launchers.user_connection import UserConnection
from sandline._builtin.scripts import script
from sandline._core.errors import ConnectFailed, SandlineError
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import (
    Capability,
    Connection,
    EndRequest,
    RawProcess,
    SpawnRequest,
    StatusRequest,
)
from sandline._core.tasks import logger, uninterrupted
from sandline._sandbox.transports import ConnectRequest


@asynccontextmanager
async def launch(
    request: ConnectRequest[Any],
    open_shell: OpenShell,
    *,
    capabilities: Collection[Capability] = (),
    services: Mapping[str, str] | None = None,
) -> AsyncIterator[Connection]:
    """Build a connection that keeps the whole contract, given a function that opens shells.

    `open_shell` is called many times, concurrently, and again after the connection breaks. It
    raises `ConnectFailed` if it cannot open a shell. Its shells must run on one machine, see one
    another in /proc, and not start with TERM ignored. Commands start in `request.target.path`, or
    else in the shells' own directory.

    `capabilities` says what the shells can do. Include `terminal` and `user` if `open_shell`
    honours those fields of its request. Without `user`, the launcher switches users itself where it
    can. Include `link` if the connection can break while the sandbox keeps running. Other
    capabilities, and `services`, are passed on to the `Sandbox`.
    """
    settings = ShellSettings.of(request, open_shell, capabilities)
    users: dict[str | None, UserConnection] = {None: UserConnection(settings)}
    try:
        remote = await (await users[None].pool()).supervisor.remote.get()
        others = {} if services is None else services
        yield _Launcher(settings, remote, users, frozenset(capabilities), others)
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
        remote: RemoteInfo,
        users: dict[str | None, UserConnection],
        native: frozenset[Capability],
        services: Mapping[str, str],
    ) -> None:
        self.services = services
        self.launcher = "sh"
        self._running: set[Command] = set()
        self._settings = settings
        self._directory = remote.directory
        self._users = users
        self._transport_switches_user = "user" in native
        can_switch = remote.can_switch_user or settings.options.sudo
        self.capabilities: frozenset[Capability] = native | {"user"} if can_switch else native

    @hookimpl
    async def sandline_spawn(self, request: SpawnRequest) -> RawProcess:
        if request.user not in self._users:
            self._users[request.user] = UserConnection(self._settings_for(cast(str, request.user)))
        try:
            pool = await self._users[request.user].pool()
        except ConnectFailed as error:
            if request.user is None:
                raise
            raise ConnectFailed(f"cannot run as the user {request.user!r}: {error}") from error
        directory = posixpath.join(self._directory, request.cwd) if request.cwd else self._directory
        command = await pool.spawn(request, directory)
        self._running.add(command)
        if len(self._running) > 1:
            for each in self._running:
                each.ran_alone = False
        return command

    @hookimpl
    async def sandline_wait_status(self, request: StatusRequest) -> int:
        command = cast(Command, request.process)
        try:
            return await command.status.get()
        finally:
            self._running.discard(command)

    @hookimpl
    async def sandline_end_processes(self, request: EndRequest) -> None:
        for user in list(self._users.values()):
            if user.has_connected:
                await (await user.pool()).supervisor.stop_all()

    def _settings_for(self, user: str) -> ShellSettings:
        """Each user gets its own supervisor and workers, so it owns its pipes and processes."""

        def open_shell(shell: ShellRequest) -> AbstractAsyncContextManager[Shell]:
            if self._transport_switches_user:
                return self._settings.open_shell(dataclasses.replace(shell, user=user))
            switch = script("launchers/sh/switch_user.sh").replace("\n", " ")
            argv = ("sh", "-c", switch, "sh", user, self._directory, *shell.argv)
            return self._settings.open_shell(dataclasses.replace(shell, argv=argv))

        return self._settings.for_other_user(open_shell)
