"""A build context on the client's machine: its digest, and its copy on the engine's host."""

import asyncio
import functools
import hashlib
import os
import posixpath
import secrets
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandline import InvalidRequest
from sandline.plugin import read_config_file, uninterrupted
from sandline_container._dockerignore import Rule, apply_rules, read_rules
from sandline_container._lease import Lease

_DOCKERIGNORE = ".dockerignore"
_READING = threading.Lock()


@dataclass(frozen=True)
class Context:
    directory: Path
    dockerfile: Path | None = None

    @classmethod
    def of(cls, directory: str, dockerfile: str | None = None) -> "Context":
        path = Path(os.path.realpath(os.path.expanduser(directory)))
        if not os.path.isdir(path):
            fix = "give its directory instead" if os.path.isfile(path) else "correct the path"
            raise InvalidRequest(f"the build context {directory!r} is not a directory here; {fix}")
        if dockerfile and not os.path.isfile(path / dockerfile):
            raise InvalidRequest(
                f"there is no file {str(path / dockerfile)!r}; give the Dockerfile's path from "
                "the build context"
            )
        return cls(path, path / dockerfile if dockerfile else None)

    async def digest(self, scope: str | None) -> str:
        def read() -> str:
            if scope is None:
                return _digest(self)
            with _READING:  # otherwise sandboxes that start together would each read the context
                return _first_digest(self, scope)

        try:
            return await asyncio.to_thread(read)
        except OSError as error:
            raise InvalidRequest(
                f"cannot read {error.filename!r} in the build context ({error.strerror}); make it "
                f"readable, or list it in {_DOCKERIGNORE}"
            ) from error

    async def on_host(self, lease: Lease) -> tuple[str, str | None]:
        """Return the host's paths of the context and the Dockerfile. With `via=`, upload both."""
        if not lease.engine.request.via:
            return str(self.directory), str(self.dockerfile) if self.dockerfile else None
        there = f"{lease.directory}/build-{secrets.token_hex(4)}"
        with tempfile.TemporaryDirectory(prefix="sandline-") as copy:
            dockerfile = await uninterrupted(asyncio.to_thread(self._copy_to, Path(copy)))
            await lease.engine.host.upload(copy, there)
        return f"{there}/context", dockerfile and f"{there}/{dockerfile}"

    def _copy_to(self, copy: Path) -> str | None:
        (context := copy / "context").mkdir()
        names = list(self.names())
        for name in names:
            source, destination = self.directory / name, context / name
            destination.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                destination.mkdir()
            else:
                shutil.copy(source, destination, follow_symlinks=False)
        for name in names:  # last, since a directory may be read-only
            if not (context / name).is_symlink():
                shutil.copymode(self.directory / name, context / name)
        if not self.dockerfile:
            return None
        for path in filter(Path.exists, [self.dockerfile, Path(f"{self.dockerfile}.dockerignore")]):
            shutil.copy(path, copy / path.name.replace(self.dockerfile.name, "Dockerfile"))
        return "Dockerfile"

    def names(self) -> Iterator[str]:
        """List the files, symlinks and directories that the engine may use, in a fixed order."""
        rules = self._ignore_rules()
        has_exceptions = any(rule.includes for rule in rules)
        pending: list[tuple[str, set[Rule]]] = [("", set())]
        while pending:
            parent, inherited = pending.pop()
            for child in sorted(os.listdir(self.directory / parent)):
                name = posixpath.join(parent, child)
                mode = (self.directory / name).lstat().st_mode
                wanted, matched = apply_rules(rules, name, inherited)
                wanted |= name == _DOCKERIGNORE
                if wanted and (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                    yield name
                if stat.S_ISDIR(mode) and (wanted or has_exceptions):
                    pending.append((name, matched))

    def _ignore_rules(self) -> list[Rule]:
        path = self.directory / _DOCKERIGNORE
        # Some builders read one of these instead of .dockerignore. If one exists, we cannot tell
        # which rules the builder will apply, so we ignore no file.
        others = [self.directory / ".containerignore", Path(f"{self.dockerfile}.dockerignore")]
        return read_rules(path) if path.is_file() and not any(map(Path.exists, others)) else []


def _digest(context: Context) -> str:
    digest = hashlib.sha256()
    for name in context.names():
        path = context.directory / name
        mode = path.lstat().st_mode
        digest.update(b"%s\0%d\0" % (os.fsencode(name), mode))
        if stat.S_ISLNK(mode):
            digest.update(os.fsencode(os.readlink(path)) + b"\0")
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    if context.dockerfile:
        digest.update(read_config_file(context.dockerfile))
    return digest.hexdigest()


@functools.lru_cache(maxsize=4096)
def _first_digest(context: Context, scope: str) -> str:
    return _digest(context)
