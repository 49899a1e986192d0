"""The whole backend: commands, and file operations on top of them."""

import errno
import posixpath
import uuid
from collections.abc import Sequence
from contextlib import suppress

from pydantic_ai.workspaces import FileEntry, Workspace, WorkspaceError, WorkspaceRef

from sandline import FileError, FileInfo
from sandline_pydantic_ai._commands import Commands
from sandline_pydantic_ai._errors import MAX_BYTES

_MOVE = 'mv -f -- "$1" "$2"'
# Through a neighbour, so that the destination changes at once and a link there is replaced.
_COPY = (
    """trap 'rm -rf -- "$3"' EXIT; trap exit TERM; cp -RPp -- "$1" "$3" && mv -f -- "$3" "$2\""""
)


class Backend:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self.working_dir = commands.working_dir
        self.run = commands.run
        # Sandline has no calls for these, and pydantic-ai can derive them from commands.
        derived = Workspace(commands)
        self.make_dir = derived.make_dir
        self.remove = derived.remove
        self.realpath = derived.realpath

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._commands.ref

    async def read_bytes(self, path: str) -> bytes:
        return await self._commands.call(lambda box: box.read_file(path, limit=MAX_BYTES))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._commands.call(lambda box: box.write_file(path, data))

    async def stat(self, path: str) -> FileEntry:
        info = await self._commands.call(lambda box: box.stat(path, follow_symlinks=True))
        return _entry(path, info)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except FileError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise
        return True

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        listing = await self._commands.call(lambda box: box.listdir(path))
        return [await self._followed(posixpath.join(path, info.name), info) for info in listing]

    # pydantic-ai's own move and copy would carry every byte through the client, and lose modes.
    async def move(self, src: str, dst: str) -> None:
        await self._transfer(_MOVE, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        neighbour = posixpath.join(posixpath.dirname(dst), f".sandline-{uuid.uuid4().hex}")
        await self._transfer(_COPY, src, dst, neighbour)

    async def _transfer(self, script: str, source: str, destination: str, *more: str) -> None:
        await self.make_dir(posixpath.dirname(destination))
        result = await self.run(["sh", "-c", script, "sh", source, destination, *more])
        if result.exit_code:
            raise WorkspaceError(result.stderr.strip() or f"could not write {destination!r}")

    async def _followed(self, path: str, info: FileInfo) -> FileEntry:
        if info.kind == "symlink":
            with suppress(FileError):  # a link that leads nowhere is still listed
                return await self.stat(path)
        return _entry(path, info)


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.kind == "file" else None
    name = posixpath.basename(path)
    return FileEntry(name=name, path=path, is_dir=info.kind == "directory", size=size)
