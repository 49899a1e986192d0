"""The sandbox as its caller sees it."""

import io
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Literal

from sandline._core import validation
from sandline._core.errors import CommandTimeout, too_large
from sandline._core.hookspecs import (
    _sandline_download,
    _sandline_read_part,
    _sandline_upload,
    sandline_forward_local,
    sandline_forward_remote,
    sandline_list_jobs,
    sandline_listdir,
    sandline_read_file,
    sandline_remove_job,
    sandline_snapshot,
    sandline_start_job,
    sandline_stat,
    sandline_write_file,
)
from sandline._core.requests import (
    Capability,
    CopyRequest,
    JobRequest,
    ListdirRequest,
    ListJobsRequest,
    PortRequest,
    Progress,
    ReadPartRequest,
    ReadRequest,
    SnapshotRequest,
    SpawnRequest,
    StartJobRequest,
    StatRequest,
    WriteRequest,
)
from sandline._core.usage_errors import SuggestsAlternatives, explains_misuse
from sandline._core.validation import Command, StrPath, check_path
from sandline._core.values import CommandResult, FileInfo, Job, Receipt, Transfer
from sandline._sandbox.process import Process
from sandline._sandbox.process_table import ProcessTable
from sandline._sandbox.run import Capture, RunLimits, check_status, run_to_end
from sandline._sandbox.session import Session, open_session
from sandline._sandbox.streams import DEFAULT_LIMIT, Data, FunctionSource, as_bytes
from sandline._sandbox.timeout import time_limit, timed_out

User = str | int | None


class Sandbox(SuggestsAlternatives):
    """A place to run commands and keep files, opened by `connect`.

    Calls may run concurrently. Relative paths start at the target's directory. Any call can raise
    `ConnectionLost`. That call may or may not have taken effect, and the next call reconnects.
    """

    def __init__(self, processes: ProcessTable, connection: object) -> None:
        self._processes = processes
        self._connection = connection

    def __repr__(self) -> str:
        return f"<Sandbox {self._processes.hooks.name}>"

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Which optional features this sandbox has, such as `terminal` and `user`."""
        return self._processes.capabilities

    @property
    def services(self) -> Mapping[str, str]:
        """The other services of a Compose project, each mapped to a target that attaches to it.

        Connect to one with the same `via` as this sandbox. Outside Compose, this is empty.
        """
        return getattr(self._connection, "services", {})

    @property
    def launcher(self) -> Literal["python", "sh"] | None:
        """Which launcher runs the commands. None if the transport starts them in its own way."""
        return getattr(self._connection, "launcher", None)

    async def run(
        self,
        command: Command,
        *,
        input: Data | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        user: User = None,
        check: bool = False,
        max_output: int = DEFAULT_LIMIT,
        overflow: Literal["raise", "truncate"] = "raise",
    ) -> CommandResult:
        """Run a command and wait for it to exit. A list is an argv; a string runs in `sh -c`.

        After `timeout` seconds, the command and all its descendants are killed, and the call raises
        `CommandTimeout`. Cancelling the call kills them too.

        If stdout or stderr grows past `max_output` bytes, the command is killed and the call raises
        `OutputLimitExceeded`. With `overflow="truncate"` the command runs on instead, and the
        result keeps the start and the end of each stream.
        """
        limits = RunLimits.checked(timeout, max_output, overflow)
        data = b"" if input is None else as_bytes(input)
        request = self._request(command, env, cwd, user, None, has_input=bool(data))
        async with self._processes.start(request, timeout) as process:
            result = await run_to_end(process, data, limits, self._processes.resume)
        if check and result.returncode == 127 and len(request.argv) == 1 and " " in request.argv[0]:
            check_status(result, "; for a command line, pass one string, or one item for each word")
        return check_status(result) if check else result

    @explains_misuse("async with box.spawn(...) as process:")
    @asynccontextmanager
    async def spawn(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        user: User = None,
        terminal: tuple[int, int] | None = None,
    ) -> AsyncIterator[Process]:
        """Start a command and stream to and from it. Leaving the block kills it if it still runs.

        After `timeout` seconds, the command and its descendants are killed, so its streams end.
        Leaving the block then raises `CommandTimeout`, which replaces any error from inside the
        block. Its `result` has the exit status but no output.

        `terminal=(columns, rows)` runs the command on a terminal. All output then arrives on
        stdout.
        """
        validation.check_timeout(timeout)
        request = self._request(command, env, cwd, user, terminal, has_input=True)
        async with self._processes.start(request, timeout) as process:
            await process._raw.started()
            async with time_limit(process, timeout) if timeout else nullcontext():
                yield process

    @explains_misuse("async with box.session() as shell:")
    @asynccontextmanager
    async def session(
        self, *, env: Mapping[str, str] | None = None, cwd: StrPath | None = None, user: User = None
    ) -> AsyncIterator[Session]:
        """Start a shell that keeps its state between commands: bash, or sh where there is none.

        It reads no start-up file. Its background processes keep running after the block.
        """
        request = self._request("", env, cwd, user, None, has_input=True)
        async with open_session(self._processes, request) as shell:
            yield shell

    async def start(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        user: User = None,
        max_output: int = 16 << 20,
        expiry: float = 86400,
    ) -> Job:
        """Start a job: a command that keeps running after this sandbox is closed. It has no input.

        The sandbox keeps the last `max_output` bytes of each stream in its memory. `expiry` seconds
        after the job has ended, it is removed as by `remove_job`.
        """
        validation.check_timeout(timeout)
        validation.check_size(max_output, "max_output")
        validation.check_expiry(expiry)
        self._processes.require(feature="jobs")
        spawn = self._request(command, env, cwd, user, None, has_input=False)
        request = StartJobRequest(
            command=spawn, timeout=timeout, max_output=max_output, expiry=expiry
        )
        return await self._processes.hooks.call(sandline_start_job, request)

    async def jobs(self) -> list[Job]:
        """Return this account's jobs on the sandbox's machine, from any client, oldest first."""
        self._processes.require(feature="jobs")
        return await self._processes.hooks.call(sandline_list_jobs, ListJobsRequest())

    @explains_misuse("async with box.attach(job.id) as process:")
    @asynccontextmanager
    async def attach(self, id: str) -> AsyncIterator[Process]:
        """Replay a job's output from the start, and follow it. Leaving the block leaves it running.

        Where output was not kept, a read raises `OutputDropped`, and the next read goes on after
        the gap. If the job has timed out, leaving the block raises `CommandTimeout`.
        """
        validation.check_job_id(id)
        async with self._processes.attach(JobRequest(id=id)) as process:
            yield process
            if process.stdout._at_end or process.stderr._at_end:
                await process.wait_status()  # which is on its way
            if timed_out(process):
                result = CommandResult(
                    returncode=await process.wait_status(), stdout=b"", stderr=b""
                )
                raise CommandTimeout("the job ran past its timeout", result)

    async def remove_job(self, id: str) -> None:
        """Kill whatever is left of a job's process tree, and forget its output and status."""
        self._processes.require(feature="jobs")
        validation.check_job_id(id)
        await self._processes.hooks.call(sandline_remove_job, JobRequest(id=id))

    async def end_processes(self) -> None:
        """Kill every process that this sandbox started, and keep the sandbox open.

        That includes background processes, running commands and file transfers, but not jobs. A
        command that is still starting is allowed to start, and is then killed. New calls wait until
        this returns.
        """
        await self._processes.end_all()

    async def write_file(
        self, path: StrPath, data: Data, *, atomic: bool = True, user: User = None
    ) -> Receipt:
        """Write bytes, or text as UTF-8, and verify the file inside the sandbox.

        The data goes to a temporary file, which is renamed into place, so a failure leaves the old
        file whole. If renaming is impossible, the call raises. With `atomic=False` it overwrites
        the file in place instead.
        """
        payload = as_bytes(data)
        stream = io.BytesIO(payload)

        async def read(size: int) -> bytes:
            return stream.read(size)

        request = WriteRequest(
            path=check_path(path),
            source=FunctionSource(read),
            size=len(payload),
            atomic=atomic,
            user=self._user(user),
        )
        return await self._processes.hooks.call(sandline_write_file, request)

    async def read_file(
        self,
        path: StrPath,
        *,
        limit: int = DEFAULT_LIMIT,
        user: User = None,
        offset: int = 0,
        length: int | None = None,
    ) -> bytes:
        """Read and verify a regular file. Past `limit` bytes, raise `OutputLimitExceeded`.

        `offset` and `length` choose a part, which ends early if the file does. A negative `offset`
        counts from the end.
        """
        validation.check_offset(offset)
        validation.check_size(0 if length is None else length, "length")
        validation.check_size(limit, "limit")
        content = Capture(limit)
        request = ReadRequest(
            path=check_path(path), sink=content, limit=limit, user=self._user(user)
        )
        if offset or length is not None:
            part = ReadPartRequest(file=request, offset=offset, length=length)
            await self._processes.hooks.call(_sandline_read_part, part)
        else:
            await self._processes.hooks.call(sandline_read_file, request)
        if content.dropped:  # by a plugin's own hook that ignored the limit
            raise too_large(request.path)
        return bytes(content)

    async def stat(
        self, path: StrPath, *, follow_symlinks: bool = False, user: User = None
    ) -> FileInfo:
        """Describe a path. As in `listdir`, a symbolic link is described as itself by default."""
        request = StatRequest(
            path=check_path(path), follow_symlinks=follow_symlinks, user=self._user(user)
        )
        return await self._processes.hooks.call(sandline_stat, request)

    async def listdir(self, path: StrPath = ".", *, user: User = None) -> list[FileInfo]:
        """Describe the entries of a directory, sorted by name. `.` and `..` are left out."""
        request = ListdirRequest(path=check_path(path), user=self._user(user))
        entries = await self._processes.hooks.call(sandline_listdir, request)
        return sorted(entries, key=lambda entry: entry.name)

    async def upload(
        self,
        source: StrPath,
        destination: StrPath,
        *,
        atomic: bool = True,
        user: User = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Copy a local file to `destination`, or merge a local directory's contents into it.

        `atomic` is as for `write_file` and applies to a single file. `progress` is called with
        the bytes sent so far.
        """
        request = self._copy_request(source, destination, user, progress, atomic)
        return await self._processes.hooks.call(_sandline_upload, request)

    async def download(
        self,
        source: StrPath,
        destination: StrPath,
        *,
        user: User = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Copy a file to the local `destination`, or merge a directory's contents into it."""
        request = self._copy_request(source, destination, user, progress)
        return await self._processes.hooks.call(_sandline_download, request)

    @explains_misuse("async with box.forward_local(...) as port:")
    @asynccontextmanager
    async def forward_local(self, port: int, *, local_port: int = 0) -> AsyncIterator[int]:
        """Yield a port on this machine's 127.0.0.1 that reaches the sandbox's `port`, as `ssh -L`.

        It is `local_port`, or by default a free one. Leaving the block resets its connections.
        """
        request = self._port_request(port, local_port)
        async with self._processes.hooks.call(sandline_forward_local, request) as listening:
            yield listening

    @explains_misuse("async with box.forward_remote(...) as port:")
    @asynccontextmanager
    async def forward_remote(self, port: int, *, remote_port: int = 0) -> AsyncIterator[int]:
        """Yield a port on the sandbox's 127.0.0.1 that reaches this machine's `port`, as `ssh -R`.

        It is `remote_port`, or by default a free one. Leaving the block resets its connections.
        """
        request = self._port_request(port, remote_port)
        async with self._processes.hooks.call(sandline_forward_remote, request) as listening:
            yield listening

    def _port_request(self, destination: int, listen: int) -> PortRequest:
        validation.check_port(destination)
        validation.check_port(listen, lowest=0)
        self._processes.require(feature="ports")
        return PortRequest(destination=destination, listen=listen)

    @explains_misuse("async with box.snapshot() as target:")
    @asynccontextmanager
    async def snapshot(self, *, keep: bool = False) -> AsyncIterator[str]:
        """Save the sandbox's files, and yield a target. Each connection to that is a new copy.

        Processes, mounts and other services are not saved. Connect with the same `via` as this
        sandbox. The snapshot is removed when the block ends, unless `keep` is true.
        """
        self._processes.require(feature="snapshot")
        request = SnapshotRequest(keep=keep)
        async with self._processes.hooks.call(sandline_snapshot, request) as target:
            yield target

    def _copy_request(
        self,
        source: StrPath,
        destination: StrPath,
        user: User,
        progress: Progress | None,
        atomic: bool = True,
    ) -> CopyRequest:
        validation.check_progress(progress)
        return CopyRequest(
            source=check_path(source, "the source"),
            destination=check_path(destination, "the destination"),
            atomic=atomic,
            user=self._user(user),
            progress=progress,
        )

    def _user(self, user: User) -> str | None:
        name = None if user is None else validation.check_user(user)
        self._processes.require(user=name)
        return name

    def _request(
        self,
        command: Command,
        env: Mapping[str, str] | None,
        cwd: StrPath | None,
        user: User,
        terminal: tuple[int, int] | None,
        has_input: bool,
    ) -> SpawnRequest:
        variables = validation.check_env(env or {})
        if terminal is not None:
            terminal = validation.check_terminal(terminal)
            variables.setdefault("TERM", "xterm-256color")
        return SpawnRequest(
            argv=validation.check_command(command),
            env=variables,
            cwd=None if cwd is None else check_path(cwd, "cwd"),
            user=self._user(user),
            terminal=terminal,
            has_input=has_input,
        )
