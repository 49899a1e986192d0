"""Loading a transport plugin, and the requests for the hooks on its module."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from sandline._core import discovery
from sandline._core.errors import InvalidRequest, Unsupported
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import sandline_connect
from sandline._core.target import Options, OptionsT, Target, parse_options
from sandline._sandbox.sandbox import Sandbox


@dataclass(frozen=True, kw_only=True)
class ConnectRequest(Generic[OptionsT]):
    target: Target
    options: OptionsT
    """Validated by the plugin's own `options_model`."""
    via: Sandbox | None = None
    """Set only for a plugin that declares `accepts_via = True`."""
    keep_background: bool = False
    resume: float = 0
    """How long calls should outlast an outage, if they can. Keep the sandbox for that long."""


@dataclass(frozen=True, kw_only=True)
class PruneRequest(ConnectRequest[OptionsT]):
    report: Callable[[str], None]
    """Call this for each thing that is removed, with words such as "container NAME"."""
    dry_run: bool = False
    """Report, but remove nothing."""
    images: bool = False
    """Also remove cached images and kept snapshots."""


async def load_transport(
    place: Target, options: dict[str, object], has_via: bool
) -> tuple[Hooks, Options]:
    """Load the target's transport plugin, and validate the options against its model."""
    name = place.scheme
    plugin = await asyncio.to_thread(discovery.load, "transport", name)  # SDKs import slowly
    transport = Hooks(name, plugin, required=[sandline_connect])
    settings = parse_options(getattr(plugin, "options_model", Options), options, name)
    if (place.host or place.user or place.port) and not getattr(plugin, "accepts_host", True):
        raise InvalidRequest(f"{name} takes a directory and no host: write {name}:/dir")
    if has_via and not getattr(plugin, "accepts_via", False):
        raise Unsupported(f"the {name} transport cannot go through another sandbox; leave out via")
    return transport, settings
