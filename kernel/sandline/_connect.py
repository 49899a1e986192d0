"""`connect`: joins a transport's connection and the built-in plugins into a `Sandbox`."""

import math
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from sandline._builtin.defaults import Defaults
from sandline._builtin.files.own_writes import CheckedWrites
from sandline._builtin.files.plugin import FileScripts
from sandline._builtin.launchers.shell import LauncherOptions
from sandline._core import discovery
from sandline._core.errors import InvalidRequest, PluginError
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import (
    sandline_connect,
    sandline_forward_local,
    sandline_snapshot,
    sandline_spawn,
    sandline_start_job,
    sandline_wait_status,
    sandline_write_file,
)
from sandline._core.requests import Capability, Connection
from sandline._core.target import Options, Target
from sandline._core.tasks import uninterrupted
from sandline._core.usage_errors import explains_misuse
from sandline._core.validation import StrPath, check_word
from sandline._sandbox.process_table import ProcessTable
from sandline._sandbox.sandbox import Sandbox
from sandline._sandbox.transports import ConnectRequest, load_transport

_BUILTIN_PLUGINS = (Defaults, FileScripts)
"""These implement each hook that a connection leaves out."""
_NEEDED_HOOKS: dict[Capability, Callable[..., object]] = {
    "jobs": sandline_start_job,
    "ports": sandline_forward_local,
    "snapshot": sandline_snapshot,
}


@explains_misuse("async with sandline.connect(...) as box:")
@asynccontextmanager
async def connect(
    target: str = "local",
    *,
    directory: StrPath | None = None,
    via: Sandbox | str | None = None,
    keep_background: bool = False,
    options: Mapping[str, object] | None = None,
    prefer_resume: float = 0,
) -> AsyncIterator[Sandbox]:
    """Open the sandbox at `target`, such as `local` or `ssh://me@host/srv/work`.

    `options` are added to those in the target's query, and override them. `directory` overrides the
    target's path. `via` is another sandbox to reach the target through: either an open one, or its
    target string.

    `prefer_resume` is a default for the option `resume`, for programs that take any target. It is
    ignored where the sandbox cannot resume.

    Leaving the block, even by cancellation, kills every process that the sandbox started. With
    `keep_background`, processes that finished commands left in the background keep running.
    """
    if not isinstance(target, str):
        raise InvalidRequest(f"a target is a str such as 'local:/dir', not {type(target).__name__}")
    if not isinstance(via, Sandbox | str | None):
        raise InvalidRequest("via is a target, or the box of `async with sandline.connect(...)`")
    if not (isinstance(prefer_resume, int | float) and 0 <= prefer_resume < math.inf):
        raise InvalidRequest(f"prefer_resume is a number of seconds, not {prefer_resume!r}")
    place, query = Target.parse(target)
    if directory is not None:
        if not (path := check_word(directory, "directory")).startswith("/"):
            raise InvalidRequest(f"directory is absolute, as in /dir or /~/dir, not {path!r}")
        place = place.model_copy(update={"path": path})
    name = place.scheme
    transport, settings = await load_transport(place, query | dict(options or {}), via is not None)
    is_chosen = isinstance(settings, LauncherOptions) and "resume" in settings.model_fields_set
    resume = cast(LauncherOptions, settings).resume if is_chosen else prefer_resume

    async with AsyncExitStack() as stack:
        if isinstance(via, str):
            # A container engine leaves daemons that other sandboxes on its host still need.
            plugin = discovery.load("transport", name)
            keep = keep_background or getattr(plugin, "keep_background_on_via", False)
            opening = connect(via, keep_background=keep, prefer_resume=resume)
            via = await stack.enter_async_context(opening)
        if via and not is_chosen:  # or this sandbox would give up while its `via` still waits
            resume = max(resume, via._processes.resume)
        request = ConnectRequest(
            target=place, options=settings, via=via, keep_background=keep_background, resume=resume
        )
        connection = await stack.enter_async_context(transport.call(sandline_connect, request))
        yield await stack.enter_async_context(_sandbox_on(connection, name, settings))


@asynccontextmanager
async def open_local_host() -> AsyncIterator[Sandbox]:
    """Open this machine, on Linux or macOS, for a plugin's own programs such as an engine's client.

    On Linux it is `local` with `keep_background`. Elsewhere it is no place for a caller's commands.
    It has only `run`, `spawn` without a terminal or signals, and `download`, and killing a command
    reaches only its process group.
    """
    if sys.platform == "linux":
        async with connect("local", keep_background=True) as box:
            yield box
    else:
        from sandline._builtin.local_host import open_plain_connection  # tarfile is slow to import

        async with open_plain_connection() as plain, _sandbox_on(plain, "local", Options()) as box:
            yield box


@asynccontextmanager
async def _sandbox_on(
    connection: Connection, name: str, settings: Options
) -> AsyncIterator[Sandbox]:
    hooks = Hooks(name, connection, required=[sandline_spawn, sandline_wait_status])
    if not hasattr(connection, "capabilities"):
        raise PluginError(f"the {name} plugin's connection lacks a `capabilities` attribute")
    capabilities = frozenset(connection.capabilities)
    # A plugin that wraps another sandbox may pass on capabilities that it has never heard of.
    capabilities -= {name for name, hook in _NEEDED_HOOKS.items() if not hooks.has(hook)}
    if not (hasattr(connection, "resume") and hasattr(settings, "resume")):
        capabilities -= {"resume"}
    processes = ProcessTable(hooks, capabilities, getattr(connection, "resume", 0))
    if hooks.has(sandline_write_file):
        hooks.add_builtin(CheckedWrites(processes))
    for builtin in _BUILTIN_PLUGINS:
        hooks.add_builtin(builtin(processes))
    try:
        yield Sandbox(processes, connection)
    finally:
        await uninterrupted(processes.close())
