"""`nice:/dir?level=10` runs commands on this machine, at a lower priority."""

from contextlib import asynccontextmanager

import sandline
from sandline.plugin import LauncherOptions, hookimpl, launch


class NiceOptions(LauncherOptions):
    level: int = 10


options_model = NiceOptions
accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request):
    prefix = ["nice", "-n", str(request.options.level)]
    async with sandline.connect("local", keep_background=request.keep_background) as host:

        def open_shell(shell):
            return host.spawn([*prefix, *shell.argv], terminal=shell.terminal)

        async with launch(request, open_shell, capabilities={"terminal"}) as connection:
            yield connection
