"""Finds and rewrites the local paths in a target's `build=` and `file=` options."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote

from sandline import InvalidRequest
from sandline.plugin import Target

_SCHEMES = {"build": ("docker", "podman", "daytona"), "file": ("compose",)}


def paths_in(target: str, option: str) -> list[str]:
    """The values of `option`, which is `build` or `file`."""
    return [unquote(match[0]) for match in _pattern(target, option).finditer(target)]


def with_paths(target: str, option: str, change: Callable[[str], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        return quote(change(unquote(match[0])), errors="surrogateescape")

    return _pattern(target, option).sub(replace, target)


def locate_paths(target: str, base: Path) -> str:
    """Make the target's local paths absolute, resolving relative ones against `base`."""

    def locate(name: str) -> str:
        if not name or not os.path.exists(path := base / os.path.expanduser(name)):
            raise InvalidRequest(
                f"the target names {name!r:.100}, which is not in {str(base.resolve())!r}; "
                "correct the path"
            )
        return str(path.resolve())

    return with_paths(with_paths(target, "build", locate), "file", locate)


def _pattern(target: str, option: str) -> re.Pattern[str]:
    place, _ = Target.parse(target)
    creates_sandbox = place.scheme in _SCHEMES[option] and not place.host
    return re.compile(rf"(?<=[?&]{option}=)[^&]*" if creates_sandbox else "(?!)")
