"""What the hooks take and return.

Each hook takes one request object, so a later release can add fields without breaking plugins.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sandline._core.errors import Unsupported

CHUNK = 1 << 20
"""The most bytes moved in one step."""

Capability = Literal[
    "terminal",
    "user",
    "link",
    "disposable",
    "private_root",
    "resume",
    "jobs",
    "ports",
    "snapshot",
    "polled",
]
"""An optional feature of a sandbox.

terminal, user   the arguments of those names work
link             the connection to the sandbox can break
disposable       connecting created the sandbox and its directory, and closing removes them
private_root     `/` and the starting directory belong to this sandbox, not to a shared machine
resume           the option of that name works
jobs             `start`, `jobs`, `attach` and `remove_job` work
ports            `forward_local` and `forward_remote` work
snapshot         `snapshot` works
polled           all data travels in a service's command lines and their output, so L2 does not hold
"""

Progress = Callable[[int], object]
"""Called with the number of bytes moved so far."""

Sink = Callable[[bytes], Awaitable[object]]
"""Takes one chunk, and returns when it is ready for the next."""


class Source(Protocol):
    """A stream of bytes with one reader at a time."""

    async def read(self, size: int, /) -> bytes:
        """Return 1 to `size` bytes as soon as any are available, or `b""` at the end.

        A broken stream raises instead of ending. A cancelled read loses no bytes.
        """


class Connection(Protocol):
    """An open sandbox: a pluggy plugin with `sandline_spawn` and `sandline_wait_status`.

    It may also have an attribute `services`, which callers see as `Sandbox.services`. For the
    capability `resume`, it needs an attribute `resume`: the seconds for which calls now wait.
    """

    @property
    def capabilities(self) -> frozenset[Capability]: ...


class RawProcess(Protocol):
    """A transport's handle on one command. Subclass it to inherit the default methods.

    To report `CommandResult.oom_killed`, set an attribute `oom_killed` before stdout ends.
    """

    @property
    def stdout(self) -> Source:
        """Ends when the command exits, even if a background process still holds it open."""

    @property
    def stderr(self) -> Source: ...

    async def started(self) -> None:
        """Wait until the command is running, or raise the reason why it could not start.

        `sandline_spawn` may return before then, so that input can be sent in the same round trip.
        """
        return

    async def has_exited(self) -> bool:
        """Whether the command has exited. Implement this if unread output can delay the status."""
        return False

    def set_timeout(self, seconds: float) -> bool:
        """Have the sandbox kill the command's tree `seconds` after its start, if it still runs.

        This is called as soon as `sandline_spawn` returns. If it returns False, the client keeps
        the time instead. To report a timeout, set an attribute `timed_out` to True, and return the
        status only once the whole tree is gone.
        """
        return False

    async def write(self, data: bytes) -> None:
        """Send input, blocking while the command is behind. Raise `StdinClosed` after it exits."""

    async def close_stdin(self) -> None:
        """Send end-of-file after the last byte written. Do nothing if the command has exited."""

    async def resize(self, columns: int, rows: int) -> None:
        raise Unsupported("this transport cannot resize a terminal")

    async def send_signal(self, name: str) -> None:
        """Signal the command's process group. `name` is valid, and has no SIG prefix."""
        raise Unsupported("this transport cannot send signals; use terminate()")

    async def terminate(self) -> None:
        """Kill the command and all its descendants, and return once they are gone.

        Leave the output unread. Keep stdin open until they are gone, or one of them could take
        partial input for the whole.
        """

    async def aclose(self) -> None:
        """Release everything held for a command that has exited or was terminated."""


@dataclass(frozen=True, kw_only=True)
class SpawnRequest:
    """A command to start. The kernel has already rejected NULs, bad names and oversized words."""

    argv: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables to set on top of the sandbox's environment."""
    cwd: str | None = None
    """Absolute, or relative to the target's directory."""
    user: str | None = None
    terminal: tuple[int, int] | None = None
    """Columns and rows."""
    has_input: bool = True
    """If False, nothing will be written to stdin, so the transport need not forward it."""


@dataclass(frozen=True, kw_only=True)
class StatusRequest:
    process: RawProcess


@dataclass(frozen=True, kw_only=True)
class EndRequest:
    """A request to kill every process in the sandbox. It has no fields yet."""


@dataclass(frozen=True, kw_only=True)
class StartJobRequest:
    command: SpawnRequest
    timeout: float | None
    max_output: int
    """How many of the last bytes of each stream to keep."""
    expiry: float
    """How many seconds to keep the job after it has ended."""


@dataclass(frozen=True, kw_only=True)
class ListJobsRequest:
    """A request for the account's jobs. It has no fields yet."""


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    id: str
    """As the caller gave it, so it may be any text."""


@dataclass(frozen=True, kw_only=True)
class SnapshotRequest:
    keep: bool = False
    """If False, remove the snapshot when the block ends, however it ends."""


@dataclass(frozen=True, kw_only=True)
class WaitRequest:
    process: RawProcess
    unread: tuple[Source, ...]
    """The streams to discard. Once they are read here, the caller's own reads of them raise."""
    wait_status: Callable[[], Awaitable[int]]
    """Returns the result of `sandline_wait_status`."""


@dataclass(frozen=True, kw_only=True)
class ForwardRequest:
    source: Source
    sink: Sink


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    path: str
    source: Source
    size: int
    """How many bytes `source` holds. If it yields more or fewer, the write must fail."""
    mode: int | None = None
    """The mode for a new file. Overwriting a file keeps its mode."""
    atomic: bool = True
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    path: str
    sink: Sink
    limit: int | None = None
    """Past this many bytes, raise `OutputLimitExceeded`."""
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReadPartRequest:
    file: ReadRequest
    offset: int
    length: int | None


@dataclass(frozen=True, kw_only=True)
class StatRequest:
    path: str
    follow_symlinks: bool = False
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class ListdirRequest:
    path: str
    user: str | None = None


@dataclass(frozen=True, kw_only=True)
class PortRequest:
    destination: int
    """The port to reach, on the other side's loopback interface."""
    listen: int = 0
    """The port to listen on at 127.0.0.1, or 0 for a free one."""


@dataclass(frozen=True, kw_only=True)
class FileOperation:
    """The sandbox's half of a transfer. Each has a shell script of the same name."""

    name: str
    """write, read, describe, pack or unpack."""
    path: str
    arguments: tuple[str, ...] = ()
    user: str | None = None
    source: Source | None = None
    sink: Sink | None = None


@dataclass(frozen=True, kw_only=True)
class CopyRequest:
    """An upload or a download, of one file or of a directory."""

    source: str
    destination: str
    atomic: bool = True
    user: str | None = None
    progress: Progress | None = None
