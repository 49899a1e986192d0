"""Checks the writes of a plugin that has its own hook, so that no receipt is taken on trust."""

import asyncio
import dataclasses
import posixpath
from weakref import WeakValueDictionary

from sandline._builtin.files.read_write import HashingSource
from sandline._core.errors import IntegrityError
from sandline._core.hookspecs import hookimpl, sandline_write_file
from sandline._core.requests import SpawnRequest, WriteRequest
from sandline._core.values import Receipt
from sandline._sandbox.process_table import ProcessTable
from sandline._sandbox.run import RunLimits, run_to_end

_DIGEST = ("sh", "-c", '[ -f "$0" ] && sha256sum <"$0"')
_LIMITS = RunLimits(timeout=None, max_output=1000, truncate=True)


class CheckedWrites:
    def __init__(self, processes: ProcessTable) -> None:
        self._processes = processes
        self._write = processes.hooks.implementation(sandline_write_file)
        # Another write to the same path, between ours and its check, would look like damage.
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    @hookimpl(tryfirst=True)
    async def sandline_write_file(self, request: WriteRequest) -> Receipt:
        source = HashingSource(request)
        async with self._turns.setdefault(posixpath.normpath(request.path), asyncio.Lock()):
            receipt = await self._write(dataclasses.replace(request, source=source))
            sent = source.digest.hexdigest()
            if source.left or (receipt.size, receipt.sha256) != (request.size, sent):
                problem = "its receipt is not for the bytes that it was given"
            elif await self._digest(request) not in (sent, None):
                problem = "the file does not hold the bytes that were sent"
            else:
                return receipt
        name = self._processes.hooks.name
        raise IntegrityError(f"the {name} plugin reported writing {request.path!r}, but {problem}")

    async def _digest(self, request: WriteRequest) -> str | None:
        """None if no command can tell, as for a file that may be written but not read."""
        spawn = SpawnRequest(argv=(*_DIGEST, request.path), user=request.user, has_input=False)
        async with self._processes.start(spawn) as process:
            result = await run_to_end(process, b"", _LIMITS, self._processes.resume)
        return None if result.returncode else result.stdout[:64].decode(errors="replace")
