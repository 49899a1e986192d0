"""Running a file operation a step at a time, so that it delays no deadline and no other call."""

from __future__ import annotations

import errno
import os
from time import monotonic

from . import protocol
from .failure import Failure, file_failure
from .protocol import CREDIT, DONE, FAILED, STDIN, STDOUT, pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator, Iterable

    from .session import Session

    Operation = Callable[..., Coroutine[None, None, tuple[object, ...]]]
    """Takes the call, a path and further text. Its result goes to the client."""

_STEP_SECONDS = 0.01


class _Suspend:
    def __await__(self) -> Generator[None, None, None]:
        yield


class FileCall:
    def __init__(self, session: Session, number: int) -> None:
        self._session = session
        self._number = number
        self._input = bytearray()
        self._input_has_ended = False
        self._consumed = 0
        self._credit = protocol.OUTPUT_CREDIT
        self._waiting_for_stop: list[Callable[[bool], None]] = []
        self._must_stop = self._is_over = False

    # For the session

    def start(self, operation: Operation, user: bytes, path: bytes, *arguments: bytes) -> None:
        self._account = self._session.account(user)
        self._path = os.fsdecode(path)
        self._operation = operation(self, self._path, *map(os.fsdecode, arguments))
        self._step()

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == STDIN:
            self._input += payload
            self._input_has_ended = not payload
        elif kind == CREDIT:
            self._credit += int(payload.split(b"\0")[1])
        self._step()

    def stop(self, done: Callable[[bool], None]) -> None:
        """Interrupt the operation, and call `done` when it has removed its temporary files."""
        self._must_stop |= not self._waiting_for_stop
        self._waiting_for_stop.append(done)
        self._step()

    abandon = stop

    # For operations

    async def read(self, size: int) -> bytes:
        """Return 1 to `size` of the bytes that the client sends."""
        await self.pause()
        while not self._input:
            if self._input_has_ended:
                raise Failure("corrupt", "it was cut short")
            await self._suspend()
        data = bytes(memoryview(self._input)[:size])
        del self._input[:size]
        self._consumed += len(data)
        if self._consumed >= protocol.FILE_CREDIT // 4:
            self._session.send(CREDIT, self._number, pack(STDIN, self._consumed))
            self._consumed = 0
        return data

    async def read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += await self.read(size - len(data))
        return data

    async def send(self, data: bytes) -> None:
        await self.pause()
        while data:
            if size := self._credit and min(self._credit, self._session.take_turn(self._step)):
                self._session.send(STDOUT, self._number, piece := data[:size])
                self._credit -= len(piece)
                data = data[size:]
            else:
                await self._suspend()

    async def pause(self) -> None:
        """Let other work go first, if this step has been long."""
        if monotonic() > self._step_ends:
            self._session.loop.call_later(0, self._step)
            await self._suspend()

    async def complete(self, steps: Iterable[object]) -> None:
        """Run clean-up or a merge to its end. Stopping the call does not interrupt it."""
        for _ in steps:
            if monotonic() > self._step_ends:
                self._session.loop.call_later(0, self._step)
                await _Suspend()

    async def _suspend(self) -> None:
        if not self._must_stop:
            await _Suspend()
        if self._must_stop:
            raise OSError(errno.ECANCELED, "The transfer was interrupted")

    def _step(self) -> None:
        if self._is_over:
            return
        self._step_ends = monotonic() + _STEP_SECONDS
        try:
            self._resume()
        except StopIteration as result:
            self._end(DONE, pack(*result.value))
        except Failure as failure:
            self._end(FAILED, failure.payload)
        except OSError as error:
            self._end(FAILED, file_failure(error).payload)
        except (MemoryError, RecursionError, ValueError) as error:
            self._end(FAILED, Failure("file", f"The transfer failed ({error!r})").payload)

    def _resume(self) -> None:
        is_relative = not self._path.startswith("/")
        if is_relative:
            self._session.enter(b"", None)
        try:
            if self._account:
                with self._account:
                    self._operation.send(None)
            else:
                self._operation.send(None)
        finally:
            if is_relative:
                os.chdir("/")

    def _end(self, kind: int, payload: bytes) -> None:
        self._is_over = True
        self._input.clear()
        self._session.forget(self._number)
        self._session.send(kind, self._number, payload)
        for done in self._waiting_for_stop:
            done(True)
