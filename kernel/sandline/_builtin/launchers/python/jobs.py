"""Jobs, as the client sees them. remote/job_supervisor.py describes the protocol."""

import asyncio
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime

from sandline._builtin.launchers.python.link import PythonLink
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import JOB_RECORD, pack
from sandline._core.errors import (
    ConnectionLost,
    IntegrityError,
    InvalidRequest,
    OutputDropped,
    SandlineError,
    StdinClosed,
    StreamConsumed,
    job_lost,
    no_such_job,
    survivors,
)
from sandline._core.requests import CHUNK, RawProcess, StartJobRequest
from sandline._core.tasks import Outcome, cancel, together, uninterrupted
from sandline._core.validation import decode, encode
from sandline._core.values import Job

_ID = re.compile(r"[0-9a-f]{12}")
_LONGEST_ANSWER = protocol.MAX_REQUEST
_AT_ONCE = 50
_WAKE_SECONDS = 15


async def start(link: PythonLink, request: StartJobRequest, directory: str) -> Job:
    name = secrets.token_hex(6)
    limits = (int(request.max_output), float(request.expiry), float(request.timeout or 0))
    program = link.encode_program(request.command, directory)
    call = link.call(protocol.START_JOB, pack(name, *limits, program), directory)
    try:
        [started] = await call.result.get()
    except ConnectionLost as error:
        raise ConnectionLost(f"{error}; if the job has started, its id is {name}") from error
    except asyncio.CancelledError:  # the caller will never learn the id
        with suppress(SandlineError):
            await uninterrupted(remove(link, name))
        raise
    return _job(name, pack(started, "", 0, 0, 0, *map(encode, request.command.argv)))


async def list_all(link: PythonLink) -> list[Job]:
    fields = await link.call(protocol.LIST_JOBS).result.get()
    found, slots = [], asyncio.Semaphore(_AT_ONCE)

    async def describe(name: str, created: bytes) -> None:
        async with slots:
            with suppress(InvalidRequest):  # it has expired since
                try:
                    found.append(_job(name, await _ask(link, name, "describe")))
                except ConnectionLost:
                    if link.error:
                        raise
                    job = _job(name, pack(created, "", 0, 0, 0))
                    found.append(job.model_copy(update={"lost": True}))

    await together(*map(describe, map(decode, fields[::2]), fields[1::2]))
    return sorted(found, key=lambda job: job.started)


async def remove(link: PythonLink, name: str) -> None:
    try:
        if await _ask(link, name, "remove") != b"1":
            raise survivors()
    except ConnectionLost:
        await link.call(protocol.REMOVE_LOST_JOB, pack(name), name).result.get()


def _job(name: str, description: bytes) -> Job:
    try:
        started, status, timed_out, stdout, stderr, *argv = description.split(b"\0")
        return Job(
            id=name,
            command=tuple(word.decode(errors="replace") for word in argv),
            started=datetime.fromtimestamp(float(started), UTC),
            returncode=int(status) if status else None,
            timed_out=timed_out == b"1",
            stdout_dropped=int(stdout),
            stderr_dropped=int(stderr),
        )
    except (ValueError, OverflowError):
        raise IntegrityError(f"the job {name} gave a description that makes no sense") from None


async def _ask(link: PythonLink, name: str, request: str) -> bytes:
    answer, data = _Answer(link, name, request), b""
    try:
        while len(data) <= _LONGEST_ANSWER and (more := await answer.read(CHUNK)):
            data += more
    finally:
        answer.close()
    return data


class _Answer:
    """The answer to one request, as a `Source`. A gap in its offsets raises `OutputDropped`."""

    def __init__(self, link: PythonLink, name: str, request: str) -> None:
        if not _ID.fullmatch(name):
            raise no_such_job(name)
        self._call = link.call(protocol.SOCKET, pack("job", name), name)
        self._call.send(protocol.STDIN, f"{request}\n".encode())
        self._name, self._is_output = name, request in ("stdout", "stderr")
        self._stream = request
        self._header = b""
        self._position = self._left = 0
        self._has_ended = False

    async def read(self, size: int, /) -> bytes:
        while not (self._left or self._has_ended):
            self._header += await self._receive(JOB_RECORD.size - len(self._header))
            if len(self._header) == JOB_RECORD.size:
                self._begin_record()
        if self._has_ended:
            return b""
        data = await self._receive(min(size, self._left))
        self._left -= len(data)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._call.discard(StreamConsumed("the attach() block has ended; read inside it"))

    def _begin_record(self) -> None:
        offset, self._left = JOB_RECORD.unpack(self._header)
        self._header, self._has_ended = b"", not self._left
        if self._is_output and (start := self._position) < offset:
            self._position = offset
            raise OutputDropped(
                f"{offset - start:,} bytes of the job's {self._stream} were not kept, from offset "
                f"{start:,}; read again for the rest, and start jobs with a larger max_output",
                offset=start,
                size=offset - start,
            )

    async def _receive(self, size: int) -> bytes:
        if data := await self._call.stdout.read(size):
            return data
        raise job_lost(self._name)


class AttachedJob(RawProcess):
    def __init__(self, link: PythonLink, name: str) -> None:
        self.status = Outcome[int]()
        self.timed_out = False
        self._link, self._name = link, name
        self._outputs = [_Answer(link, name, stream) for stream in ("stdout", "stderr")]
        self._found = Outcome[None]()
        self._watcher = asyncio.create_task(self._watch())

    @property
    def stdout(self) -> _Answer:
        return self._outputs[0]

    @property
    def stderr(self) -> _Answer:
        return self._outputs[1]

    async def started(self) -> None:
        await self._found.get()

    async def write(self, data: bytes) -> None:
        raise StdinClosed("a job takes no input; let it read a file instead")

    async def close_stdin(self) -> None:
        """It has been closed from the start."""

    async def send_signal(self, name: str) -> None:
        await _ask(self._link, self._name, f"signal {name}")

    async def terminate(self) -> None:
        if await _ask(self._link, self._name, "terminate") != b"1":
            raise survivors()

    async def aclose(self) -> None:
        for output in self._outputs:
            output.close()
        await cancel(self._watcher)

    async def _watch(self) -> None:
        """Ask at once for the end too. Later, a job with a short expiry could be gone."""
        ending = asyncio.create_task(_ask(self._link, self._name, "wait"))
        try:
            job = _job(self._name, await _ask(self._link, self._name, "describe"))
            if job.returncode is None:
                self._found.set(None)
                while not (await asyncio.wait([ending], timeout=_WAKE_SECONDS))[0]:
                    with suppress(SandlineError):  # connecting wakes a supervisor that was stopped
                        await _ask(self._link, self._name, "describe")
                job = _job(self._name, await ending)
            if job.returncode is None:
                raise job_lost(self._name)
            self.timed_out = job.timed_out
            self.status.set(job.returncode)
            self._found.set(None)
        except SandlineError as error:
            self._found.fail(error)
            self.status.fail(error)
        finally:
            await cancel(ending)
