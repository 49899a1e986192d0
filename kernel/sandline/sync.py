"""Sandline for scripts and notebooks: the same calls, without `await`.

They run on an event loop in a background thread, so they work inside a running loop and from any
thread. Ctrl-C cancels the call, which ends its command, and is raised once that is done.
"""

import atexit
import functools
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import sandline
from sandline._core.errors import InvalidRequest, SandboxClosed
from sandline._core.loop_thread import Background, Scope, background
from sandline._core.requests import CHUNK, Capability
from sandline._core.tasks import in_thread
from sandline._core.usage_errors import Guiding, used_as
from sandline._core.validation import StrPath
from sandline._sandbox.streams import DEFAULT_LIMIT

__all__ = ["Process", "Reader", "Sandbox", "Writer", "connect"]

_Async = TypeVar("_Async")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Twin(Guiding, Generic[_Async]):
    def __init__(self, loop: Background, original: _Async) -> None:
        self._loop = loop
        self._original = original


def _blocking(
    method: Callable[Concatenate[_Async, _Arguments], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate[_Twin[_Async], _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: _Twin[_Async], /, *args: _Arguments.args, **more: _Arguments.kwargs) -> _Result:
        return self._loop.call(lambda: method(self._original, *args, **more))

    return call


class Reader(_Twin[sandline.Reader]):
    """A command's stdout or stderr."""

    read = _blocking(sandline.Reader.read)
    readline = _blocking(sandline.Reader.readline)

    def __iter__(self) -> Iterator[bytes]:
        """Yield chunks as they arrive. For lines, use `lines()`."""
        return iter(lambda: self.read(CHUNK), b"")

    def lines(self, *, limit: int = DEFAULT_LIMIT) -> Iterator[bytes]:
        """Yield each line, as `readline` gives it."""
        return iter(lambda: self.readline(limit=limit), b"")

    def forward(self, sink: Callable[[bytes], object]) -> int:
        """Call `sink(chunk)`, in another thread, to the stream's end. Return the bytes moved."""
        return self._loop.call(lambda: self._original.forward(lambda data: in_thread(sink, data)))


class Writer(_Twin[sandline.Writer]):
    """A command's stdin."""

    write = _blocking(sandline.Writer.write)
    close = _blocking(sandline.Writer.close)


class Process(_Twin[sandline.Process]):
    """A command started by `Sandbox.spawn`. Unread output slows the command, as with pipes."""

    def __init__(self, loop: Background, original: sandline.Process) -> None:
        super().__init__(loop, original)
        self.stdin = Writer(loop, original.stdin)
        self.stdout = Reader(loop, original.stdout)
        self.stderr = Reader(loop, original.stderr)

    @property
    def returncode(self) -> int | None:
        """The exit status, once it is known."""
        return self._original.returncode

    wait = _blocking(sandline.Process.wait)
    wait_status = _blocking(sandline.Process.wait_status)
    terminate = _blocking(sandline.Process.terminate)
    send_signal = _blocking(sandline.Process.send_signal)
    resize = _blocking(sandline.Process.resize)


def _scoped(
    method: Callable[
        Concatenate[_Async, _Arguments], AbstractAsyncContextManager[sandline.Process]
    ],
) -> Callable[Concatenate[_Twin[_Async], _Arguments], AbstractContextManager[Process]]:
    @used_as("with box.spawn(...) as process:")
    @contextmanager
    @functools.wraps(method)
    def enter(
        self: _Twin[_Async], /, *args: _Arguments.args, **more: _Arguments.kwargs
    ) -> Iterator[Process]:
        with Scope(self._loop, method(self._original, *args, **more)) as process:
            yield Process(self._loop, process)

    return enter


class Sandbox(_Twin[sandline.Sandbox]):
    """An open sandbox. Use it in a `with` block, or call `close`."""

    def __init__(self, loop: Background, scope: Scope[sandline.Sandbox]) -> None:
        super().__init__(loop, scope.__enter__())
        self._scope = scope
        atexit.register(self._close_at_exit)

    def __repr__(self) -> str:
        return repr(self._original)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._scope.__exit__(kind, error, traceback)
        atexit.unregister(self._close_at_exit)

    if not TYPE_CHECKING:

        def __await__(self, *error):
            raise TypeError("sandline.sync's calls block, and need no `await` or `async`")

        __aenter__ = __aexit__ = __await__

    def close(self) -> None:
        """End every process that the sandbox started. Safe to repeat."""
        self.__exit__(None, None, None)

    def _close_at_exit(self) -> None:
        with suppress(SandboxClosed):  # in a forked child, it is the parent's to close
            self.close()

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Which optional features this sandbox has."""
        return self._original.capabilities

    @property
    def services(self) -> Mapping[str, str]:
        """The other services of a Compose project, each with a target that attaches to it."""
        return self._original.services

    run = _blocking(sandline.Sandbox.run)
    spawn = _scoped(sandline.Sandbox.spawn)
    end_processes = _blocking(sandline.Sandbox.end_processes)
    write_file = _blocking(sandline.Sandbox.write_file)
    read_file = _blocking(sandline.Sandbox.read_file)
    upload = _blocking(sandline.Sandbox.upload)
    download = _blocking(sandline.Sandbox.download)


def connect(
    target: str = "local",
    *,
    directory: StrPath | None = None,
    via: Sandbox | str | None = None,
    keep_background: bool = False,
    options: Mapping[str, object] | None = None,
) -> Sandbox:
    """Open the sandbox at `target`, as `sandline.connect` does. It closes at exit at the latest."""
    if isinstance(via, sandline.Sandbox):
        raise InvalidRequest("via is on another event loop; open it with sandline.sync.connect")
    route = via._original if isinstance(via, Sandbox) else via
    opening = sandline.connect(
        target, directory=directory, via=route, keep_background=keep_background, options=options
    )
    return Sandbox(background(), Scope(background(), opening))
