"""Samples' directories, on a target that outlives them."""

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
    """A path that nothing has yet."""
    return posixpath.join(await _parent(host, config), _PREFIX + secrets.token_hex(8))


def for_tools(path: str) -> str:
    """For the server of Inspect's tools. It may run as root, so not where the agent can move it."""
    return f"/tmp/{posixpath.basename(path)}-tools"


async def make(host: Sandbox, path: str) -> None:
    # Private, unless commands may run as other users, who have to enter it.
    mode = "755" if "user" in host.capabilities else "700"
    await host.run(["mkdir", "-m", mode, "--", path], check=True, timeout=_SECONDS)


async def remove(host: Sandbox, path: str) -> None:
    command = ["sh", "-c", _REMOVE, "sh", for_tools(path), path]
    try:
        await host.run(command, check=True, timeout=_SECONDS, overflow="truncate")
    except CommandFailed:
        if "user" not in host.capabilities:
            raise
        # What the sample made as another user is not ours to remove.
        await host.run(command, check=True, timeout=_SECONDS, overflow="truncate", user="root")


async def find(host: Sandbox, config: SandlineConfig) -> list[str]:
    """The directories that this user's samples have on the target."""
    parent = await _parent(host, config)
    listing = await host.run(["sh", "-c", _LIST_OWN, _PREFIX], cwd=parent, timeout=_SECONDS)
    names = listing.stdout.decode(errors="replace").split("/")
    return [posixpath.join(parent, name) for name in names if _NAME.fullmatch(name)]


async def _parent(host: Sandbox, config: SandlineConfig) -> str:
    """The target's directory. Where it names none, a home or a project is not to be littered."""
    place, _ = Target.parse(config.target)
    script = "pwd -P" if place.path else 'cd -- "${TMPDIR:-/tmp}" >/dev/null && pwd -P'
    result = await host.run(script, check=True, timeout=_SECONDS)
    return result.stdout.decode(errors="surrogateescape").removesuffix("\n")
