"""`stat` and `listdir`."""

import posixpath
import re
import stat
from typing import Literal

from sandline._builtin.files.script import run_script
from sandline._core.errors import IntegrityError, OutputLimitExceeded
from sandline._core.requests import ListdirRequest, StatRequest
from sandline._core.validation import decode
from sandline._core.values import FileInfo
from sandline._sandbox.process_table import ProcessTable

_MAX_LISTING = 256 << 20
# Only a date has the fraction of a second in every `stat`.
_ENTRY = re.compile(
    r"([0-9a-f]+) (\d+) (\d+) (\d+) (\d+) (-?\d+) (-?\d+) [^./]*(\.\d+)?[^./]* \./([^/]*)/\n"
)
_KINDS: dict[int, Literal["file", "directory", "symlink"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
}


async def describe_path(processes: ProcessTable, request: StatRequest) -> FileInfo:
    how = "follow" if request.follow_symlinks else "link"
    found = await _describe(processes, request.path, how, request.user)
    if len(found) != 1:
        raise _garbled(request.path)
    name = posixpath.basename(request.path.rstrip("/")) or "/"
    return found[0].model_copy(update={"name": name})


async def list_directory(processes: ProcessTable, request: ListdirRequest) -> list[FileInfo]:
    return await _describe(processes, request.path, "list", request.user)


async def _describe(
    processes: ProcessTable, path: str, how: str, user: str | None
) -> list[FileInfo]:
    received = bytearray()

    async def collect(chunk: bytes) -> None:
        received.extend(chunk)
        if len(received) > _MAX_LISTING:
            raise OutputLimitExceeded(
                f"{path!r} has too many entries to list; stream `find` instead"
            )

    await run_script(processes, ("describe.sh",), path, how, user=user, sink=collect)
    text, position, found = decode(bytes(received)), 0, []
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            raise _garbled(path)
        found.append(_info(*entry.groups("")))
        position = entry.end()
    return found


def _info(mode: str, *fields: str) -> FileInfo:
    *numbers, fraction, name = fields
    size, uid, gid, links, accessed, modified = map(int, numbers)
    file_type = stat.S_IFMT(bits := int(mode, 16) & 0xFFFF)
    return FileInfo(
        name=name,
        kind=_KINDS.get(file_type) or "other",
        size=size,
        mode=stat.S_IMODE(bits),
        modified=modified + float(fraction or 0),
        accessed=accessed,
        uid=uid,
        gid=gid,
        links=links,
        file_type=file_type,
    )


def _garbled(path: str) -> IntegrityError:
    return IntegrityError(f"the description of {path!r} makes no sense; check the sandbox's `stat`")
