"""Finding plugins by entry point. Listing them reads only metadata; `load` imports one."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, Literal

from sandline._core.errors import PluginError
from sandline._core.usage_errors import suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Kind = Literal["transport", "provider", "command"]

# Our own plugins, so that the error for a missing one can say what to install.
_DISTRIBUTIONS: dict[Kind, dict[str, str]] = {
    "transport": {
        "compose": "sandline-container",
        "daytona": "sandline-daytona-pty",
        "docker": "sandline-container",
        "namespace": "sandline-namespace",
        "podman": "sandline-container",
        "pty": "sandline-daytona-pty",
        "ssh": "sandline-ssh",
    },
    "provider": {
        "anthropic": "sandline-anthropic",
        "gemini": "sandline-gemini",
        "openai": "sandline-openai",
    },
    "command": {
        "acp": "sandline-acp",
        "agent": "sandline-agent",
        "batch": "sandline-agent",
        "certify": "sandline-contract",
        "mcp": "sandline-mcp",
        "serve": "sandline-ssh",
        "trace": "sandline-agent",
    },
}


def installed(kind: Kind) -> list[EntryPoint]:
    _scan.cache_clear()
    return _known(kind)


def _known(kind: Kind) -> list[EntryPoint]:
    found = _scan(*sys.path).select(group=f"sandline.{kind}s")
    return sorted(found, key=lambda entry: (entry.name, entry.value))


@functools.lru_cache(maxsize=1)
def _scan(*path: str) -> Any:
    from importlib.metadata import entry_points  # slow to import, and not needed until now

    return entry_points()


def distribution(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else "an unknown distribution"


@functools.cache
def load(kind: Kind, name: str) -> Any:
    """Import the one plugin of this kind and name."""
    entry = _find(kind, name)
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"the {kind} {name!r} from {distribution(entry)} failed to load "
            f"({type(error).__name__}: {error}); reinstall or remove {distribution(entry)}"
        ) from error


def _directories(owner: str) -> str:
    """Paths for pip, which would look up a bare name on an index and may find someone else's."""
    needed = ["sandline-agent"] if owner in ("sandline-acp", "sandline-mcp") else []
    names = (name.removeprefix("sandline-").replace("-", "_") for name in [*needed, owner])
    return " ".join(f"./plugins/{name}" for name in names)


def _find(kind: Kind, name: str) -> EntryPoint:
    entries = _known(kind)
    if name not in (entry.name for entry in entries):
        entries = installed(kind)  # it may have been installed since
    matches = [entry for entry in entries if entry.name == name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        owners = " and ".join(sorted(map(distribution, matches)))
        raise PluginError(f"the {kind} {name!r} is provided by {owners}; uninstall all but one")
    if owner := _DISTRIBUTIONS[kind].get(name):
        raise PluginError(
            f"the {kind} {name!r} is not installed; install the {owner} distribution from "
            f"Sandline's repository, as in `pip install {_directories(owner)}`"
        )
    if kind == "transport" and "." in name:
        raise PluginError(f"no transport is named {name!r}; write a host as ssh://{name}")
    known = sorted({entry.name for entry in entries} | _DISTRIBUTIONS[kind].keys())
    raise PluginError(f"no {kind} is named {name!r}{suggest(name, known)}")
