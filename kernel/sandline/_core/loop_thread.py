"""An event loop in a thread of its own, for callers that block."""

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

from sandline._core.errors import InvalidRequest, SandboxClosed
from sandline._core.tasks import Outcome, uninterrupted

_T = TypeVar("_T")

_POLL_SECONDS = 0.1  # a thread that waits without a limit can miss Ctrl-C


class LoopThread:
    def __init__(self) -> None:
        self.open_contexts: set[asyncio.Task[None]] = set()
        """Strong references, so that a forked child does not finalise its parent's contexts."""
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_ThreadPerCall())
        self._thread = threading.Thread(target=self._serve, name="sandline", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while True:
            # A user's callback can raise these. Its caller gets them; the loop must go on.
            with suppress(KeyboardInterrupt, SystemExit):
                self._loop.run_forever()

    def soon(self, callback: Callable[..., object], *arguments: object) -> None:
        if threading.current_thread() is self._thread:
            raise InvalidRequest("a progress callback cannot use a sandbox; do so after the call")
        if not self._thread.is_alive():
            raise SandboxClosed("the sandbox belongs to the process that forked; connect again")
        self._loop.call_soon_threadsafe(callback, *arguments)

    def call(self, work: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        """Block until `work` is done. Ctrl-C cancels it, and is raised once it has stopped."""
        call = _Call(work)
        try:
            self.soon(call.start)
            call.wait()
        except BaseException:
            self.soon(call.cancel)
            call.wait()
            raise
        return call.result()

    async def acall(self, work: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        """Await `work` from any loop. Cancelling stops it, and waits until it has stopped."""
        if threading.current_thread() is self._thread:
            return await work()
        finished = Future[None]()
        finished.set_running_or_notify_cancel()  # so that a cancelled wait leaves it pending
        call = _Call(work, lambda: finished.set_result(None))

        async def wait() -> None:
            await asyncio.wrap_future(finished)

        self.soon(call.start)
        try:
            await wait()
        except asyncio.CancelledError:
            self.soon(call.cancel)
            await uninterrupted(wait())
            raise
        return call.result()


@functools.cache
def _started(pid: int) -> LoopThread:
    return LoopThread()


_starting = threading.Lock()


def shared_loop() -> LoopThread:
    """The process's one loop. Sandboxes share it so that any can be the `via` of another."""
    with _starting:
        return _started(os.getpid())


class _Call(Generic[_T]):
    def __init__(
        self, work: Callable[[], Coroutine[Any, Any, _T]], notify: Callable[[], None] = lambda: None
    ) -> None:
        self._work = work
        self._notify = notify
        self._task: asyncio.Task[_T] | None = None
        self._finished = False
        self._wakeup = threading.Lock()  # an Event can be left locked by an interrupt
        self._wakeup.acquire()

    def start(self) -> None:
        async def run() -> _T:
            return await self._work()

        self._task = asyncio.create_task(run())
        self._task.add_done_callback(self._finish)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self._finish(None)

    def _finish(self, task: "asyncio.Task[_T] | None") -> None:
        if task and not task.cancelled():
            task.exception()  # an interrupted caller will not ask for it
        self._finished = True
        self._wakeup.release()
        self._notify()

    def wait(self) -> None:
        before = _cancellations()
        while not self._finished:
            self._wakeup.acquire(timeout=_POLL_SECONDS)
            if _cancellations() > before:  # how Ctrl-C arrives under asyncio.run
                raise asyncio.CancelledError

    def result(self) -> _T:
        assert self._task
        return self._task.result()


def _cancellations() -> int:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return 0
    return task.cancelling() if task else 0


class _ThreadPerCall(ThreadPoolExecutor):
    """An executor that starts a thread for each call.

    A real pool could be filled up by users' blocking sinks, and it shuts down before `atexit`
    handlers close the sandboxes.
    """

    def submit(self, function: Callable[..., _T], /, *args: Any, **more: Any) -> Future[_T]:
        future = Future[_T]()

        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(function(*args, **more))
            except BaseException as error:
                future.set_exception(error)

        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:  # Python is exiting
            run()
        return future


class BlockingContext(Generic[_T]):
    """Drives an async context manager from blocking code.

    One task stays inside the `async with` block from `__enter__` to `__exit__`, because entering
    and leaving must happen in the same task.
    """

    def __init__(self, loop: LoopThread, manager: AbstractAsyncContextManager[_T]) -> None:
        self._loop = loop
        self._manager = manager
        self._entered = Outcome[_T]()
        self._left = Outcome[None]()
        self._holder: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    def __enter__(self) -> _T:
        try:
            return self._loop.call(self._enter)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if sys.is_finalizing():  # the loop's thread is frozen; the supervisor cleans up
            return
        self._loop.soon(self._leave, error)  # not part of the wait, which Ctrl-C may cancel
        self._loop.call(lambda: uninterrupted(self._finish()))

    async def _enter(self) -> _T:
        self._holder = asyncio.create_task(self._hold())
        self._loop.open_contexts.add(self._holder)
        self._holder.add_done_callback(self._loop.open_contexts.discard)
        return await self._entered.get()

    async def _hold(self) -> None:
        try:
            async with self._manager as value:
                self._entered.set(value)
                await self._left.get()
        except Exception as error:
            self._entered.fail(error)
            if error not in (self._entered.error, self._left.error):  # the caller has those
                self._failure = error

    def _leave(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._left.fail(error)
        elif error and self._holder and not self._left.settled:
            self._holder.cancel()
        self._left.set(None)

    async def _finish(self) -> None:
        if self._holder:
            await asyncio.wait([self._holder])
        failure, self._failure = self._failure, None
        if failure:
            raise failure
