"""A build's context: a local directory with a Dockerfile in it."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sandline import InvalidRequest

_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Context:
    root: Path
    dockerfile: Path

    @classmethod
    def find(cls, build: str, dockerfile: str) -> Self:
        root = Path(os.path.realpath(os.path.expanduser(build)))
        path = Path(os.path.normpath(root / dockerfile))
        if not os.path.isdir(root):
            raise InvalidRequest(f"build={build!r} is not a directory on this machine")
        if not path.is_relative_to(root):
            raise InvalidRequest("dockerfile must be inside the build directory")
        if not os.path.isfile(path):
            raise InvalidRequest(f"{build!r} has no file {dockerfile!r}; name one with dockerfile=")
        return cls(root, path)

    @property
    def dockerfile_name(self) -> str:
        return self.dockerfile.relative_to(self.root).as_posix()

    @property
    def ignore_file(self) -> Path:
        own = Path(f"{self.dockerfile}.dockerignore")
        return own if own.is_file() else self.root / ".dockerignore"

    def digest(self) -> str:
        """Return a hash that changes whenever any file that the build can see changes."""
        try:
            rules = self.ignore_file.read_bytes() if self.ignore_file.is_file() else b""
            recipe = (self.dockerfile_name, self.dockerfile.read_bytes(), rules)
            digest = hashlib.sha256(repr(recipe).encode())
            ignored = _definitely_ignored(rules.decode(errors="replace"))
            for entry in self._entries(self.root, ignored):
                digest.update(repr(entry).encode())
        except OSError as error:
            raise InvalidRequest(
                f"cannot read the build directory ({error}); make the file readable, or list it "
                "at the end of .dockerignore"
            ) from error
        return digest.hexdigest()

    def _entries(self, directory: Path, ignored: re.Pattern[str]) -> Iterator[tuple[str, int, str]]:
        for path in sorted(directory.iterdir()):
            name = path.relative_to(self.root).as_posix()
            if ignored.fullmatch(name):
                continue
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode):
                with path.open("rb") as file:
                    yield name, mode, hashlib.file_digest(file, "sha256").hexdigest()
            else:
                yield name, mode, os.readlink(path) if stat.S_ISLNK(mode) else ""
            if stat.S_ISDIR(mode):
                yield from self._entries(path, ignored)


def _definitely_ignored(rules: str) -> re.Pattern[str]:
    """Return a pattern that matches only paths that `.dockerignore` excludes, but maybe not all.

    The SDK decides which files to upload and does not report them, so the hash needs its own
    matching. Hashing an ignored file only costs an extra build, but skipping an uploaded file would
    give a stale image. So only simple rules are applied.
    """
    patterns: list[str] = []
    for line in rules.split("\n"):
        rule = line.strip()
        if rule.startswith("!"):
            patterns.clear()  # a ! rule may re-include what any earlier rule excluded
        elif re.fullmatch(r"[\w.*?/ -]+", rule) and "***" not in rule:
            parts = re.findall(r"\*\*/|.", posixpath.normpath(rule).lstrip("/"))
            patterns.append("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts))
    return re.compile("|".join(patterns))
