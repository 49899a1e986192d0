"""What the hooks take and return.

Each hook takes one request object, so fields can be added without breaking a plugin.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sandline._core.errors import Unsupported

CHUNK = 1 << 20
"""The most bytes moved in one step."""

Capability = Literal["terminal", "user", "link", "disposable", "private_root"]
"""What a sandbox may have.

terminal, user   those arguments work
link             the connection can break
disposable       connecting made the sandbox, its directory included, and closing discards it
private_root     `/` and the starting directory are the sandbox's own, and no shared machine's
"""

Progress = Callable[[int], object]
"""Called with the number of bytes moved so far."""

Sink = Callable[[bytes], Awaitable[object]]
"""Takes one chunk, and returns when it is ready for the next."""


class Source(Protocol):
    """A stream of bytes with one reader at a time."""

    async def read(self, size: int, /) -> bytes:
        """Return 1 to `size` bytes as soon as there are any, and `b""` only at the true end.

        A stream that broke raises instead. A cancelled read loses nothing.
        """


class Connection(Protocol):
    """An open sandbox: a pluggy plugin with `sandline_spawn` and `sandline_wait_status`.

    It may also have an attribute `services`, which callers see as `Sandbox.services`.
    """

    @property
    def capabilities(self) -> frozenset[Capability]: ...


class RawProcess(Protocol):
    """A command as its transport sees it. Subclass this to inherit the defaults.

    A transport that can tell sets an attribute `oom_killed`, for `CommandResult.oom_killed`,
    before it ends stdout.
    """

    @property
    def stdout(self) -> Source:
        """Ends when the command exits, whatever its background children still hold open."""

    @property
    def stderr(self) -> Source: ...

    async def started(self) -> None:
        """Wait until the command runs, or raise why it never will.

        This lets `sandline_spawn` return early, so that input can follow in the same round trip.
        """
        return

    async def has_exited(self) -> bool:
        """Whether the command has exited, for a transport whose status can queue behind output."""
        return False

    async def write(self, data: bytes) -> None:
        """Send input, waiting while the command lags. Raises `StdinClosed` once it has exited."""

    async def close_stdin(self) -> None:
        """End the input after its last byte. Does nothing if the command has exited."""

    async def resize(self, columns: int, rows: int) -> None:
        raise Unsupported("this transport cannot resize a terminal")

    async def send_signal(self, name: str) -> None:
        """Signal the command's process group. `name` is checked, and has no SIG prefix."""
        raise Unsupported("this transport cannot send signals; use terminate()")

    async def terminate(self) -> None:
        """End the command's whole tree, and return once it is gone.

        It consumes no output, and no member of the tree may see stdin end meanwhile.
        """

    async def aclose(self) -> None:
        """Release everything held for a command that has exited or was terminated."""


@dataclass(frozen=True, kw_only=True)
class SpawnRequest:
    """A command that the kernel has already checked for NULs, bad names and oversized words."""

    argv: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Overlays the sandbox's environment."""
    cwd: str | None = None
    """Absolute, or relative to the target's directory."""
    user: str | None = None
    terminal: tuple[int, int] | None = None
    """Columns and rows."""
    has_input: bool = True
    """False promises that stdin will only be closed, so the transport need not carry it."""


@dataclass(frozen=True, kw_only=True)
class StatusRequest:
    process: RawProcess


@dataclass(frozen=True, kw_only=True)
class EndRequest:
    """Asks for the end of every process, so it has no fields yet."""


@dataclass(frozen=True, kw_only=True)
class WaitRequest:
    process: RawProcess
    unread: tuple[Source, ...]
    """The output to discard. Reading it here is what makes a later read raise."""
    wait_status: Callable[[], Awaitable[int]]
    """Gives the answer of `sandline_wait_status`."""


@dataclass(frozen=True, kw_only=True)
class ForwardRequest:
    source: Source
    sink: Sink


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    path: str
    source: Source
    size: int
    """The bytes that `source` holds; any other count must fail the write."""
    mode: int | None = None
    """For a file that does not exist yet. An overwrite keeps the old mode."""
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
class CopyRequest:
    """An upload or a download, of one file or of a directory."""

    source: str
    destination: str
    atomic: bool = True
    user: str | None = None
    progress: Progress | None = None
