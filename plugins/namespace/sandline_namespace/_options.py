"""The options of `namespace:` targets. Their paths are the host's."""

import os
import posixpath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from sandline.plugin import LauncherOptions, Value


def _usable(path: str) -> str:
    if not path or "\0" in path:
        raise ValueError("a path cannot be empty or hold a NUL")
    return path


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_Path = Annotated[str, BeforeValidator(_as_text), AfterValidator(_usable)]


class Mount(Value):
    source: _Path
    destination: _Path | None = None
    """By default, where it is on the host."""
    writable: bool = False


def _parse_mount(value: object) -> object:
    if not isinstance(value := _as_text(value), str):
        return value
    source, *rest = value.split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "ro"
    if len(rest) > 1 or not all(map(posixpath.isabs, rest)):
        raise ValueError("write SOURCE, SOURCE:/DESTINATION, or either with :rw added")
    return {"source": source, "destination": rest[0] if rest else None, "writable": mode == "rw"}


def _parse_mounts(value: object) -> object:
    return [_parse_mount(item) for item in (value if isinstance(value, list | tuple) else [value])]


class NamespaceOptions(LauncherOptions):
    mount: Annotated[tuple[Mount, ...], BeforeValidator(_parse_mounts)] = ()
    network: bool = False
    """Share the host's network, its loopback included."""
    root: _Path | None = None
    """A directory to show as `/`, instead of the host's system directories. It is never changed."""
    private_root: bool = False
    """Commands are root, and may write to a `/` that is discarded with the sandbox."""
    sudo: Literal[False] = False
    """There is only one user inside."""
    seccomp: _Path | None = None
    """A compiled BPF program, which every process inside runs under."""
