"""Running one of the file scripts, and turning its report into a result or an error."""

import asyncio
import errno
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sandline._builtin.scripts import script
from sandline._core.errors import (
    FileError,
    IntegrityError,
    OutputLimitExceeded,
    SandlineError,
    StdinClosed,
    Unsupported,
    file_error,
    not_atomic,
    too_large,
)
from sandline._core.hookspecs import sandline_forward_stream
from sandline._core.requests import FileOperation, ForwardRequest, Sink, Source, SpawnRequest
from sandline._core.tasks import logger, together, uninterrupted
from sandline._core.validation import decode
from sandline._sandbox.process import Process
from sandline._sandbox.process_table import ProcessTable
from sandline._sandbox.run import Capture

_KILLED = 128 + 9
_REMOVE_SECONDS = 60

_NOT_RUN = (126, 127)

# The tools' error messages in the C locale, from glibc and from musl. os.strerror would give the
# client's, in the client's language.
_ERRNO_BY_WORDS = {
    "Cannot allocate memory": errno.ENOMEM,
    "Device or resource busy": errno.EBUSY,
    "Directory not empty": errno.ENOTEMPTY,
    "Disk quota exceeded": errno.EDQUOT,
    "File exists": errno.ENOTDIR,  # from `mkdir -p`, about a parent that is a file
    "File name too long": errno.ENAMETOOLONG,
    "File too large": errno.EFBIG,
    "Filename too long": errno.ENAMETOOLONG,
    "Invalid argument": errno.EINVAL,
    "Is a directory": errno.EISDIR,
    "No space left on device": errno.ENOSPC,
    "No such device": errno.ENODEV,
    "No such device or address": errno.ENXIO,
    "No such file or directory": errno.ENOENT,
    "Not a directory": errno.ENOTDIR,
    "Operation not permitted": errno.EPERM,
    "Operation not supported": errno.EOPNOTSUPP,
    "Permission denied": errno.EACCES,
    "Quota exceeded": errno.EDQUOT,
    "Read-only file system": errno.EROFS,
    "Resource busy": errno.EBUSY,
    "Resource temporarily unavailable": errno.EAGAIN,
    "Stale file handle": errno.ESTALE,
    "Symbolic link loop": errno.ELOOP,
    "Text file busy": errno.ETXTBSY,
    "Too many levels of symbolic links": errno.ELOOP,
    "Too many links": errno.EMLINK,
    "Too many open files": errno.EMFILE,
}


def temporary_name() -> str:
    return f".sandline-{secrets.token_hex(8)}"


async def run_script(
    processes: ProcessTable,
    names: tuple[str, ...],
    path: str,
    *arguments: str,
    user: str | None,
    source: Source | None = None,
    sink: Sink | None = None,
    staging: str | None = None,
) -> list[str]:
    """Run scripts on `path`, with stdin from `source` and stdout to `sink`.

    Return the words after "ok" in their report. `staging` is their temporary directory, which is
    removed here if they are killed before they can remove it. If the launcher can do the same work
    itself, no script runs.
    """
    operation = FileOperation(
        name=names[-1].removesuffix(".sh"),
        path=path,
        arguments=arguments,
        user=user,
        source=source,
        sink=sink,
    )
    if (words := await processes.perform(operation)) is not None:
        return words
    text = script(*(f"files/{name}" for name in ("common.sh", *names)))
    absolute = path.startswith("/")
    # The script goes in the environment, so that no `pkill -f` matches its words.
    request = SpawnRequest(
        argv=(
            "sh",
            "-c",
            'eval "$sl_script"',
            "sh",
            path if absolute else f"./{path}",
            *arguments,
        ),
        env={"sl_script": text, "LC_ALL": "C"},
        cwd="/" if absolute else None,
        user=user,
        has_input=source is not None,
    )
    stderr = Capture(head=0, tail=16 << 10)
    async with _started(processes, request, staging) as process:

        async def feed() -> None:
            with suppress(StdinClosed):  # the script gave up early, and its report says why
                if source:
                    forward = ForwardRequest(source=source, sink=process.stdin.write)
                    await processes.hooks.call(sandline_forward_stream, forward)
                await process.stdin.close()

        await together(
            feed(), process.stdout.forward(sink or Capture(0)), process.stderr.forward(stderr)
        )
        status = await process.wait_status()

    report = decode(bytes(stderr)).removesuffix("\n")
    last_line = report.rpartition("\n")[2].split()
    if status == 0 and last_line[:1] == ["ok"]:
        return last_line[1:]
    raise _failure(report, status, path)


@asynccontextmanager
async def _started(
    processes: ProcessTable, request: SpawnRequest, staging: str | None
) -> AsyncIterator[Process]:
    process = None
    try:
        async with processes.start(request) as process:
            yield process
    finally:
        if staging and process and process.returncode == _KILLED:
            await uninterrupted(_remove_staging(processes, staging, request.user))


async def _remove_staging(processes: ProcessTable, directory: str, user: str | None) -> None:
    request = SpawnRequest(argv=("rm", "-rf", "--", directory), user=user, has_input=False)
    with suppress(SandlineError, TimeoutError):
        async with asyncio.timeout(_REMOVE_SECONDS), processes.start(request) as process:
            if await process.wait() == 0:
                return
    logger.warning("could not remove the temporary directory %r", directory)


def _failure(report: str, status: int, path: str) -> SandlineError:
    kind, _, details = report.partition("\0")[2].partition(" ")
    if kind == "corrupt":
        return IntegrityError(f"{path!r} was not written as sent: {details}")
    if kind == "lacks":
        return Unsupported(f"copying a directory needs {details} in the sandbox; install it")
    if kind == "errno":
        reason, _, place = details.partition(" at ")
        return _refusal(reason, place.removeprefix("./") or path)
    for message in [] if status in _NOT_RUN else _likely_causes(report):
        words = message.rpartition(": ")[2]
        # GNU tar names no errno when the disk fills in the middle of a write.
        if code := errno.ENOSPC if words.startswith("Wrote only") else _ERRNO_BY_WORDS.get(words):
            detail = f"{os.strerror(code)} ({message})" if message.startswith("tar") else None
            return file_error(code, path, detail)
    return file_error(errno.EIO, path, f"The transfer failed with status {status} ({report!r})")


def _likely_causes(report: str) -> list[str]:
    """The lines of the tools' messages, with the likeliest cause first.

    tar carries on after an error, so its first counts. Otherwise the last line does, since an
    earlier one may be part of a file's name.
    """
    lines = [line for line in report.split("\n") if "while loading shared libraries" not in line]
    return [*(line for line in lines if line.startswith("tar: ")), *reversed(lines)]


def _refusal(reason: str, path: str) -> FileError | OutputLimitExceeded:
    name, _, is_not_atomic = reason.partition(" ")
    if name == "limit":
        return too_large(path)
    if name == "deep":
        return file_error(errno.ENAMETOOLONG, path, "The tree is too deep to merge into this one")
    if name == "special":
        return not_regular(path)
    return (not_atomic if is_not_atomic else file_error)(getattr(errno, name), path)


def destination_is_directory(path: str) -> FileError:
    return file_error(errno.EISDIR, path, "Is a directory; end the path with the file's name")


def not_regular(path: str) -> FileError:
    return file_error(errno.EINVAL, path, "Not a regular file")
