"""The options and the hook of `exec:?command=PREFIX`."""

import asyncio
import dataclasses
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from pydantic import Field

from sandline._builtin.exec.shells import PrefixShells
from sandline._builtin.launchers.launch import launch_with
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import LauncherOptions
from sandline._core.errors import ConnectFailed, InvalidRequest
from sandline._core.hookspecs import hookimpl
from sandline._core.option_types import CommandLine
from sandline._core.requests import Capability, Connection
from sandline._sandbox.transports import ConnectRequest

_CAPABILITIES: frozenset[Capability] = frozenset({"link"})
_SH = "the sh launcher, which serves with launcher=sh or where there is no Python 3.8,"


class ExecOptions(LauncherOptions):
    command: CommandLine | None = Field(default=None, repr=False)
    """A command that runs its arguments in the sandbox, such as `kubectl exec -i pod --`."""


options_model = ExecOptions
accepts_host = False
accepts_via = True
keep_background_on_via = True  # behind a prefix such as sudo, jobs are processes of `via`


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[ExecOptions]) -> AsyncIterator[Connection]:
    options = request.options
    if not options.command:
        raise InvalidRequest("exec needs a command, as in exec:?command=kubectl exec -i pod --")
    if re.match(r"\w+=", options.command[0]):
        raise InvalidRequest("no shell runs exec's command, so set variables with `env NAME=VALUE`")
    shells = PrefixShells(options.command, request.via)

    async def require_lasting(feature: str) -> None:
        try:
            await asyncio.wait_for(shells.require_lasting(feature), options.connect_timeout)
        except TimeoutError:
            raise ConnectFailed(
                f"{feature} needs a second shell, which did not start within connect_timeout"
            ) from None

    settings = dataclasses.replace(
        ShellSettings.of(request, shells.open, _CAPABILITIES),
        has_stopped=shells.has_moved,
        before_job=partial(require_lasting, "a job"),
    )
    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(launch_with(settings, _CAPABILITIES))
        except ConnectFailed as error:
            if await shells.has_moved():  # only the sh launcher opens a second shell this early
                await require_lasting(_SH)
            if shells.unanswered and isinstance(error.__cause__, TimeoutError):
                raise shells.unanswered.failure(
                    "did not start a shell in time; it must not prompt, and must pass stdin on; if "
                    "it is only slow, raise connect_timeout"
                ) from error
            raise
        if getattr(connection, "launcher", None) == "sh":
            await require_lasting(_SH)
        if options.resume:
            await require_lasting("resume")
        yield connection
