"""Sandline for scripts and notebooks: the same calls, without `await`.

The calls run on an event loop in a background thread, so they work from any thread, and inside
another running loop. Ctrl-C cancels the call and kills its command. `KeyboardInterrupt` is raised
once the command is gone.
"""

import atexit
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar

import sandline
from sandline._core.errors import InvalidRequest, SandboxClosed
from sandline._core.loop_thread import BlockingContext, LoopThread, shared_loop
from sandline._core.requests import CHUNK, Capability
from sandline._core.tasks import in_thread
from sandline._core.usage_errors import SuggestsAlternatives, explains_misuse
from sandline._core.validation import StrPath
from sandline._sandbox.streams import DEFAULT_LIMIT

__all__ = ["Process", "Reader", "Sandbox", "Session", "Writer", "connect"]

_Async = TypeVar("_Async")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Value = TypeVar("_Value")


class _Wrapper(SuggestsAlternatives, Generic[_Async]):
    def __init__(self, loop: LoopThread, wrapped: _Async) -> None:
        self._loop = loop
        self._wrapped = wrapped


def _blocking(
    method: Callable[Concatenate[_Async, _Arguments], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate[_Wrapper[_Async], _Arguments], _Result]:
    @functools.wraps(method)
    def call(
        self: _Wrapper[_Async], /, *args: _Arguments.args, **more: _Arguments.kwargs
    ) -> _Result:
        return self._loop.call(lambda: method(self._wrapped, *args, **more))

    return call


class Reader(_Wrapper[sandline.Reader]):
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
        """Call `sink(chunk)` in another thread until the stream ends. Return the bytes moved."""
        if inspect.iscoroutinefunction(sink):
            raise InvalidRequest("nothing would await this sink; pass a plain function")
        return self._loop.call(lambda: self._wrapped.forward(lambda data: in_thread(sink, data)))


class Writer(_Wrapper[sandline.Writer]):
    """A command's stdin."""

    write = _blocking(sandline.Writer.write)
    close = _blocking(sandline.Writer.close)


class Process(_Wrapper[sandline.Process]):
    """A command from `Sandbox.spawn` or `attach`. Unread output blocks it, unless it is a job."""

    def __init__(self, loop: LoopThread, wrapped: sandline.Process) -> None:
        super().__init__(loop, wrapped)
        self.stdin = Writer(loop, wrapped.stdin)
        self.stdout = Reader(loop, wrapped.stdout)
        self.stderr = Reader(loop, wrapped.stderr)

    @property
    def returncode(self) -> int | None:
        """The exit status, once it is known."""
        return self._wrapped.returncode

    wait = _blocking(sandline.Process.wait)
    wait_status = _blocking(sandline.Process.wait_status)
    terminate = _blocking(sandline.Process.terminate)
    send_signal = _blocking(sandline.Process.send_signal)
    resize = _blocking(sandline.Process.resize)


class Session(_Wrapper[sandline.Session]):
    """A shell from `Sandbox.session`. Its directory, variables and functions persist."""

    @property
    def closed(self) -> bool:
        """True once the shell is known to have ended."""
        return self._wrapped.closed

    run = _blocking(sandline.Session.run)


def _unwrapped(loop: LoopThread, value: _Result) -> _Result:
    return value


def _scoped(
    method: Callable[Concatenate[_Async, _Arguments], AbstractAsyncContextManager[_Value]],
    wrap: Callable[[LoopThread, _Value], _Result],
    name: str,
) -> Callable[Concatenate[_Wrapper[_Async], _Arguments], AbstractContextManager[_Result]]:
    @explains_misuse(f"with box.{method.__name__}(...) as {name}:")
    @contextmanager
    @functools.wraps(method)
    def enter(
        self: _Wrapper[_Async], /, *args: _Arguments.args, **more: _Arguments.kwargs
    ) -> Iterator[_Result]:
        with BlockingContext(self._loop, method(self._wrapped, *args, **more)) as value:
            yield wrap(self._loop, value)

    return enter


class Sandbox(_Wrapper[sandline.Sandbox]):
    """An open sandbox. Use it in a `with` block, or call `close`."""

    def __init__(self, loop: LoopThread, context: BlockingContext[sandline.Sandbox]) -> None:
        super().__init__(loop, context.__enter__())
        self._context = context
        atexit.register(self._close_at_exit)

    def __repr__(self) -> str:
        return repr(self._wrapped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._context.__exit__(kind, error, traceback)
        atexit.unregister(self._close_at_exit)

    if not TYPE_CHECKING:

        def __await__(self, *error):
            raise TypeError("sandline.sync's calls block, and need no `await` or `async`")

        __aenter__ = __aexit__ = __await__

    def close(self) -> None:
        """Close the sandbox and kill every process that it started. Safe to call twice."""
        self.__exit__(None, None, None)

    def _close_at_exit(self) -> None:
        with suppress(SandboxClosed):  # a forked child leaves closing to its parent
            self.close()

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Which optional features this sandbox has."""
        return self._wrapped.capabilities

    @property
    def services(self) -> Mapping[str, str]:
        """The other services of a Compose project, each with a target that attaches to it."""
        return self._wrapped.services

    @property
    def launcher(self) -> Literal["python", "sh"] | None:
        """Which launcher runs the commands. None if the transport starts them in its own way."""
        return self._wrapped.launcher

    def call(self, work: Callable[[sandline.Sandbox], Coroutine[Any, Any, _Result]]) -> _Result:
        """Run `work(box)` on the background thread, where `box` is this sandbox's async form."""
        return self._loop.call(lambda: work(self._wrapped))

    async def acall(
        self, work: Callable[[sandline.Sandbox], Coroutine[Any, Any, _Result]]
    ) -> _Result:
        """Like `call`, but awaited from any event loop. Cancelling it cancels `work`."""
        return await self._loop.acall(lambda: work(self._wrapped))

    run = _blocking(sandline.Sandbox.run)
    spawn = _scoped(sandline.Sandbox.spawn, Process, "process")
    session = _scoped(sandline.Sandbox.session, Session, "shell")
    start = _blocking(sandline.Sandbox.start)
    jobs = _blocking(sandline.Sandbox.jobs)
    attach = _scoped(sandline.Sandbox.attach, Process, "process")
    remove_job = _blocking(sandline.Sandbox.remove_job)
    end_processes = _blocking(sandline.Sandbox.end_processes)
    write_file = _blocking(sandline.Sandbox.write_file)
    read_file = _blocking(sandline.Sandbox.read_file)
    stat = _blocking(sandline.Sandbox.stat)
    listdir = _blocking(sandline.Sandbox.listdir)
    upload = _blocking(sandline.Sandbox.upload)
    download = _blocking(sandline.Sandbox.download)
    forward_local = _scoped(sandline.Sandbox.forward_local, _unwrapped, "port")
    forward_remote = _scoped(sandline.Sandbox.forward_remote, _unwrapped, "port")
    snapshot = _scoped(sandline.Sandbox.snapshot, _unwrapped, "target")


def connect(
    target: str = "local",
    *,
    directory: StrPath | None = None,
    via: Sandbox | str | None = None,
    keep_background: bool = False,
    options: Mapping[str, object] | None = None,
    prefer_resume: float = 0,
) -> Sandbox:
    """Open the sandbox at `target`, as `sandline.connect` does.

    If you do not close it, it is closed when Python exits.
    """
    if isinstance(via, sandline.Sandbox):
        raise InvalidRequest("via is on another event loop; open it with sandline.sync.connect")
    route = via._wrapped if isinstance(via, Sandbox) else via
    opening = sandline.connect(
        target,
        directory=directory,
        via=route,
        keep_background=keep_background,
        options=options,
        prefer_resume=prefer_resume,
    )
    return Sandbox(shared_loop(), BlockingContext(shared_loop(), opening))
