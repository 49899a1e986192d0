"""Creates, finds and removes the samples' directories on a target that they share."""

import posixpath
import re
import secrets
from importlib.resources import files

from sandline import CommandFailed, Sandbox
from sandline.plugin import Target
from sandline_inspect._config import SandlineConfig

_PREFIX = "sandline-inspect-"
_NAME = re.compile(_PREFIX + "[0-9a-f]{16}")
_REMOVE = files("sandline_inspect").joinpath("remove.sh").read_text()
_LIST_OWN = 'for name in "$0"*; do [ -L "$name" ] || [ ! -O "$name" ] || printf %s/ "$name"; done'
_SECONDS = 300


async def choose(host: Sandbox, config: SandlineConfig) -> str:
    """Return a new, random path for a sample's directory."""
    return posixpath.join(await _parent(host, config), _PREFIX + secrets.token_hex(8))


def for_tools(path: str) -> str:
    """Return the directory for the server behind Inspect's tools, given the sample's directory.

    The server may run as root, so its directory is kept in /tmp, where the agent cannot move it.
    """
    return f"/tmp/{posixpath.basename(path)}-tools"


async def make(host: Sandbox, path: str) -> None:
    # The directory is private, unless commands may run as other users, who need to enter it.
    mode = "755" if "user" in host.capabilities else "700"
    await host.run(["mkdir", "-m", mode, "--", path], check=True, timeout=_SECONDS)


async def remove(host: Sandbox, path: str) -> None:
    command = ["sh", "-c", _REMOVE, "sh", for_tools(path), path]
    try:
        await host.run(command, check=True, timeout=_SECONDS, overflow="truncate")
    except CommandFailed:
        if "user" not in host.capabilities:
            raise
        # The sample may have created files as another user, so try again as root.
        await host.run(command, check=True, timeout=_SECONDS, overflow="truncate", user="root")


async def find(host: Sandbox, config: SandlineConfig) -> list[str]:
    """List the sample directories on the target that belong to this user."""
    parent = await _parent(host, config)
    listing = await host.run(["sh", "-c", _LIST_OWN, _PREFIX], cwd=parent, timeout=_SECONDS)
    names = listing.stdout.decode(errors="replace").split("/")
    return [posixpath.join(parent, name) for name in names if _NAME.fullmatch(name)]


async def _parent(host: Sandbox, config: SandlineConfig) -> str:
    """Return the directory in which the samples' directories are created.

    That is the target's directory, if the target names one. Otherwise it is the temporary
    directory, so that we do not clutter a home directory or a project.
    """
    place, _ = Target.parse(config.target)
    script = "pwd -P" if place.path else 'cd -- "${TMPDIR:-/tmp}" >/dev/null && pwd -P'
    result = await host.run(script, check=True, timeout=_SECONDS)
    return result.stdout.decode(errors="surrogateescape").removesuffix("\n")
