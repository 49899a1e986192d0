"""The `local` transport: commands run on this machine, with no isolation."""

import dataclasses
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from sandline._builtin.launchers.launch import launch_with
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.shell import LauncherOptions
from sandline._builtin.local_shell import open_local_shell
from sandline._core.errors import Unsupported
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import Connection
from sandline._core.target import Options
from sandline._sandbox.transports import ConnectRequest


class LocalOptions(Options):
    launcher: Literal["auto", "python", "sh"] = "auto"


options_model = LocalOptions
accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[LocalOptions]) -> AsyncIterator[Connection]:
    if sys.platform != "linux":
        raise Unsupported("local needs Linux; from here, use a target such as docker: or ssh://")
    settings = dataclasses.replace(
        ShellSettings.of(request, lambda shell: open_local_shell(shell.argv), ()),
        options=LauncherOptions(launcher=request.options.launcher),
        # In a frozen program, the executable is that program.
        interpreter=None if hasattr(sys, "frozen") else sys.executable,
        # Copying os.environb for each command would take a tenth of the command's time.
        environment=lambda: getattr(os.environb, "_data", os.environb),
    )
    async with launch_with(settings) as connection:
        yield connection
