"""The default implementations of the file hooks."""

from sandline._builtin.files.describe import describe_path, list_directory
from sandline._builtin.files.read_write import read_file, write_file
from sandline._core.hookspecs import hookimpl
from sandline._core.requests import (
    CopyRequest,
    FileOperation,
    ListdirRequest,
    ReadPartRequest,
    ReadRequest,
    StatRequest,
    WriteRequest,
)
from sandline._core.values import FileInfo, Receipt, Transfer
from sandline._sandbox.process_table import ProcessTable


class FileScripts:
    def __init__(self, processes: ProcessTable) -> None:
        self._processes = processes

    @hookimpl(trylast=True)
    async def sandline_write_file(self, request: WriteRequest) -> Receipt:
        return await write_file(self._processes, request)

    @hookimpl(trylast=True)
    async def sandline_read_file(self, request: ReadRequest) -> int:
        return await read_file(self._processes, request)

    @hookimpl(trylast=True)
    async def _sandline_read_part(self, request: ReadPartRequest) -> None:
        await read_file(self._processes, request.file, request.offset, request.length)

    @hookimpl(trylast=True)
    async def sandline_stat(self, request: StatRequest) -> FileInfo:
        return await describe_path(self._processes, request)

    @hookimpl(trylast=True)
    async def sandline_listdir(self, request: ListdirRequest) -> list[FileInfo]:
        return await list_directory(self._processes, request)

    @hookimpl(trylast=True)
    async def _sandline_file_operation(self, request: FileOperation) -> None:
        return None

    @hookimpl(trylast=True)
    async def _sandline_upload(self, request: CopyRequest) -> Transfer:
        from sandline._builtin.files.upload import upload  # tarfile is slow to import

        return await upload(self._processes, request)

    @hookimpl(trylast=True)
    async def _sandline_download(self, request: CopyRequest) -> Transfer:
        from sandline._builtin.files.download import download  # tarfile is slow to import

        return await download(self._processes, request)
