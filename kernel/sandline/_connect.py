"""From a target string to an open sandbox."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

from sandline import _discovery
from sandline._checks import StrPath, check_word
from sandline._commands import Commands
from sandline._defaults import Defaults
from sandline._errors import InvalidRequest, PluginError, Unsupported
from sandline._habits import used_as
from sandline._hooks import Hooks
from sandline._hookspecs import (
    sandline_connect,
    sandline_prune,
    sandline_spawn,
    sandline_wait_status,
)
from sandline._requests import ConnectRequest, PruneRequest
from sandline._sandbox import Sandbox
from sandline._target import Options, Target, parse_options
from sandline._tasks import uninterrupted


@used_as("async with sandline.connect(...) as box:")
@asynccontextmanager
async def connect(
    target: str = "local",
    *,
    directory: StrPath | None = None,
    via: Sandbox | str | None = None,
    keep_background: bool = False,
    options: Mapping[str, object] | None = None,
) -> AsyncIterator[Sandbox]:
    """Open the sandbox at `target`, such as `local` or `ssh://me@host/srv/work`.

    `options` add to those in the target's query, and win over them, as `directory` wins over its
    path. `via` reaches the target through another sandbox, open or named by its own target.

    Leaving the block, also by cancellation, ends every process that the sandbox started.
    `keep_background` spares the background children of commands that have finished.
    """
    if not isinstance(target, str):
        raise InvalidRequest(f"a target is a str such as 'local:/dir', not {type(target).__name__}")
    if not isinstance(via, Sandbox | str | None):
        raise InvalidRequest("via is a target, or the box of `async with sandline.connect(...)`")
    place, query = Target.parse(target)
    if directory is not None:
        if not (path := check_word(directory, "directory")).startswith("/"):
            raise InvalidRequest(f"directory is absolute, as in /dir or /~/dir, not {path!r}")
        place = place.model_copy(update={"path": path})
    name = place.scheme
    transport, settings = await _load(place, query | dict(options or {}), via is not None)

    async with AsyncExitStack() as stack:
        if isinstance(via, str):
            # A container engine leaves daemons that other sandboxes on its host still need.
            plugin = _discovery.load("transport", name)
            keep = keep_background or getattr(plugin, "keep_background_on_via", False)
            via = await stack.enter_async_context(connect(via, keep_background=keep))
        request = ConnectRequest(
            target=place, options=settings, via=via, keep_background=keep_background
        )
        connection = await stack.enter_async_context(transport.call(sandline_connect, request))
        hooks = Hooks(name, connection, required=[sandline_spawn, sandline_wait_status])
        if not hasattr(connection, "capabilities"):
            raise PluginError(f"the {name} plugin's connection lacks a `capabilities` attribute")
        commands = Commands(hooks, frozenset(connection.capabilities))
        hooks.add_defaults(Defaults(commands))
        try:
            yield Sandbox(commands, getattr(connection, "services", {}))
        finally:
            await uninterrupted(commands.close())


async def _load(place: Target, options: dict[str, object], has_via: bool) -> tuple[Hooks, Options]:
    """The target's transport, and its options once that transport has accepted them."""
    name = place.scheme
    plugin = await asyncio.to_thread(_discovery.load, "transport", name)  # SDKs import slowly
    transport = Hooks(name, plugin, required=[sandline_connect])
    settings = parse_options(getattr(plugin, "options_model", Options), options, name)
    if (place.host or place.user or place.port) and not getattr(plugin, "accepts_host", True):
        raise InvalidRequest(f"{name} takes a directory and no host: write {name}:/dir")
    if has_via and not getattr(plugin, "accepts_via", False):
        raise Unsupported(f"the {name} transport cannot go through another sandbox; leave out via")
    return transport, settings


def find_prunable() -> list[str]:
    """The installed transports that have `sandline_prune`."""
    names = []
    for entry in _discovery.installed("transport"):
        with suppress(PluginError):  # `sandline plugins` reports a broken one
            if hasattr(_discovery.load("transport", entry.name), sandline_prune.__name__):
                names.append(entry.name)
    return names


async def prune_target(
    target: str, via: str | None, report: Callable[[str], None], *, dry_run: bool, images: bool
) -> None:
    place, query = Target.parse(target)
    transport, settings = await _load(place, query, via is not None)
    if not hasattr(_discovery.load("transport", place.scheme), sandline_prune.__name__):
        raise Unsupported(
            f"{place.scheme} targets cannot be pruned; name an engine, as in --on docker:, and "
            "another machine with --via"
        )
    async with connect(via, keep_background=True) if via else nullcontext() as host:
        request = PruneRequest(
            target=place, options=settings, via=host, report=report, dry_run=dry_run, images=images
        )
        await transport.call(sandline_prune, request)
