"""deepagents' file operations, on Sandline's verified and atomic calls.

A problem with a path or its content is a result. Any other error, such as a lost link, is raised.
"""

import errno
import posixpath

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    LsResult,
    WriteResult,
)

import sandline

_REFUSALS = (
    sandline.FileError,
    sandline.InvalidRequest,
    sandline.OutputLimitExceeded,
    UnicodeError,
)
_CODES: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "not_a_directory",
}


def _reason(error: Exception) -> str:
    """deepagents' code for the error, if it has one."""
    if isinstance(error, sandline.FileError):
        return _CODES.get(error.errno, str(error))
    if isinstance(error, sandline.OutputLimitExceeded):
        return "the file is larger than 64 MiB"
    return f"not UTF-8 text: {error}" if isinstance(error, UnicodeError) else "invalid_path"


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise sandline.InvalidRequest("deepagents' paths are absolute")
    return path


async def upload(box: sandline.Sandbox, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
    responses = []
    for path, content in files:
        try:
            await box.write_file(_absolute(path), content)
            responses.append(FileUploadResponse(path))
        except _REFUSALS as error:
            responses.append(FileUploadResponse(path, error=_reason(error)))
    return responses


async def download(box: sandline.Sandbox, paths: list[str]) -> list[FileDownloadResponse]:
    responses = []
    for path in paths:
        try:
            responses.append(FileDownloadResponse(path, await box.read_file(_absolute(path))))
        except _REFUSALS as error:
            responses.append(FileDownloadResponse(path, error=_reason(error)))
    return responses


async def ls(box: sandline.Sandbox, path: str) -> LsResult:
    try:
        found = await box.listdir(path)
    except FileNotFoundError:
        return LsResult(error=f"Path '{path}': path_not_found")
    except _REFUSALS as error:
        return LsResult(error=f"Path '{path}': {_reason(error)}")
    entries = [
        FileInfo(path=posixpath.join(path, entry.name), is_dir=entry.kind == "directory")
        for entry in found
    ]
    return LsResult(entries=entries)


async def write(box: sandline.Sandbox, path: str, content: str) -> WriteResult:
    try:
        await box.write_file(_absolute(path), content.encode())
    except _REFUSALS as error:
        return WriteResult(error=f"Error: cannot write '{path}': {_reason(error)}")
    return WriteResult(path=path)


async def edit(box: sandline.Sandbox, path: str, old: str, new: str, every: bool) -> EditResult:
    if not old:
        return EditResult(error="Error: old_string is empty")
    try:
        text = (await box.read_file(_absolute(path))).decode()
        if _needs_crlf(text, old, new):
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        count = text.count(old)
        if not count:
            return EditResult(error=f"Error: old_string was not found in '{path}'")
        if count > 1 and not every:
            advice = "include more of its context, or set replace_all"
            return EditResult(error=f"Error: old_string has multiple matches ({count}); {advice}")
        await box.write_file(path, text.replace(old, new).encode())
    except _REFUSALS as error:
        return EditResult(error=f"Error: cannot edit '{path}': {_reason(error)}")
    return EditResult(path=path, occurrences=count)


def _needs_crlf(text: str, old: str, new: str) -> bool:
    """deepagents shows the model LF for every line end, so its LF may stand for CRLF."""
    if "\r" in old + new:
        return False
    return old not in text or 0 < text.count("\r\n") == text.count("\n")


async def delete(box: sandline.Sandbox, path: str) -> DeleteResult:
    try:
        await box.stat(_absolute(path))
    except _REFUSALS as error:
        return DeleteResult(error=f"Error: cannot delete '{path}': {_reason(error)}")
    result = await box.run(["rm", "-rf", path], overflow="truncate", max_output=4096)
    if result.returncode:
        reason = result.stderr.decode(errors="replace") + "[...]" * bool(result.stderr_dropped)
        return DeleteResult(error=f"Error: cannot delete all of '{path}': {reason}")
    return DeleteResult(path=path)
