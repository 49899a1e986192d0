"""The backend. Each operation is written once, as async, and its blocking form waits for that."""

import asyncio
import shlex
import uuid
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox

import sandline
import sandline.sync
from sandline_deepagents import _commands, _files

_T = TypeVar("_T")

# Without -I, a json.py in the working directory would replace the module that a script imports.
_BEFORE_SCRIPT = 'python3() { command python3 -I "$@"; }\n'


class SandlineBackend(BaseSandbox):
    """Runs a deep agent's commands and file tools in `box`, which the caller opens and closes.

    A sandbox from `sandline.sync.connect` serves both `invoke` and `ainvoke`. One from
    `sandline.connect` serves only `ainvoke`. `timeout` is the seconds that a command may run unless
    the model asks for another limit; 0 means no limit.
    """

    def __init__(
        self, box: sandline.sync.Sandbox | sandline.Sandbox, *, timeout: float = 120
    ) -> None:
        if not isinstance(box, sandline.sync.Sandbox | sandline.Sandbox):
            raise TypeError("pass an open sandbox: `with sandline.sync.connect(target) as box:`")
        if not timeout >= 0:
            raise sandline.InvalidRequest(f"timeout is a number of seconds, not {timeout!r}")
        self._box = box
        self._timeout = timeout
        self._id = f"sandline-{uuid.uuid4().hex}"
        self._editing = asyncio.Lock()  # or one of two edits at once would undo the other

    @property
    def id(self) -> str:
        """A random name. It says nothing of the target, which may hold a password."""
        return self._id

    async def _await(self, work: Callable[..., Coroutine[Any, Any, _T]], *arguments: object) -> _T:
        if isinstance(self._box, sandline.Sandbox):
            return await work(self._box, *arguments)
        return await self._box.acall(lambda box: work(box, *arguments))

    def _block(self, method: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        if isinstance(self._box, sandline.Sandbox):
            raise sandline.Unsupported(
                "use ainvoke, or open the sandbox with sandline.sync.connect"
            )
        return self._box.call(lambda _: method())

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._block(lambda: self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        return await self._await(_commands.execute, command, seconds or None)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._block(lambda: self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await self._await(_files.upload, files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._block(lambda: self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await self._await(_files.download, paths)

    def ls(self, path: str) -> LsResult:
        return self._block(lambda: self.als(path))

    async def als(self, path: str) -> LsResult:
        return await self._await(_files.ls, path)

    def write(self, file_path: str, content: str) -> WriteResult:
        return self._block(lambda: self.awrite(file_path, content))

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await self._await(_files.write, file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return self._block(lambda: self.aedit(file_path, old_string, new_string, replace_all))

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        async def edit(box: sandline.Sandbox) -> EditResult:
            async with self._editing:
                return await _files.edit(box, file_path, old_string, new_string, replace_all)

        return await self._await(edit)

    def delete(self, file_path: str) -> DeleteResult:
        return self._block(lambda: self.adelete(file_path))

    async def adelete(self, file_path: str) -> DeleteResult:
        return await self._await(_files.delete, file_path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return _Scripts(self).read(file_path, offset, limit)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await _Scripts(self).aread(file_path, offset, limit)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return _Scripts(self, _grep_checks(path)).grep(pattern, path, glob, max_count=max_count)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        scripts = _Scripts(self, _grep_checks(path))
        return await scripts.agrep(pattern, path, glob, max_count=max_count)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        try:
            return _Scripts(self).glob(pattern, path)
        except sandline.SandlineError as error:
            return _failed_glob(error)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        try:
            return await _Scripts(self).aglob(pattern, path)
        except sandline.SandlineError as error:
            return _failed_glob(error)


class _Scripts(SandlineBackend):
    """The tools that run deepagents' own scripts, whose output it parses as if it were whole."""

    read, aread = BaseSandbox.read, BaseSandbox.aread
    grep, agrep = BaseSandbox.grep, BaseSandbox.agrep
    glob, aglob = BaseSandbox.glob, BaseSandbox.aglob

    def __init__(self, backend: SandlineBackend, checks: str = "") -> None:
        super().__init__(backend._box, timeout=backend._timeout)
        self.grep_exclude_dirs = backend.grep_exclude_dirs
        self._preamble = _BEFORE_SCRIPT + checks

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            response = await super().aexecute(self._preamble + command, timeout=timeout)
        except sandline.InvalidRequest as error:  # such as a NUL in the model's pattern
            return ExecuteResponse(str(error), 2)
        if response.truncated:
            return ExecuteResponse("the answer is too large to return; ask for less", 2)
        return response


def _grep_checks(path: str | None) -> str:
    """deepagents' grep takes any failure for no matches, so these rule out the usual ones."""
    return f"""export LC_ALL=C  # in other locales, grep skips the lines that are not valid text
grep -Z --exclude-dir=x x /dev/null 2>/dev/null
[ $? = 1 ] || {{ echo 'this tool needs GNU grep, which the sandbox lacks'; exit 2; }}
[ -r {shlex.quote(path or ".")} ] || {{ echo 'not found, or not readable'; exit 2; }}
"""


def _failed_glob(error: sandline.SandlineError) -> GlobResult:
    """A result that raises `error` when it is read.

    deepagents' glob tool turns whatever `glob` raises into text for the model. It reads the result
    outside that handler, so this is how a lost link gets to end the run.
    """

    class Failed(GlobResult):
        def __getattribute__(self, name: str) -> Any:
            if name in GlobResult.__dataclass_fields__:
                raise error
            return super().__getattribute__(name)

    return Failed()
