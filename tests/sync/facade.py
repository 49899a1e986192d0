"""The blocking API dressed as the async one, so that the contract suite can drive it.

Each call runs in a thread, where cancelling it raises KeyboardInterrupt, as Ctrl-C would.
"""

import asyncio
import functools
import inspect
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager

from sandline import sync
from sandline.plugin import uninterrupted


async def in_thread(function, *args, interruptible=True, **more):
    outcome = Future()
    cancelled = threading.Event()

    def interrupt_when_cancelled(frame, event, argument):
        # Only while it blocks, where a person's Ctrl-C all but always lands.
        if cancelled.is_set() and event == "c_return" and frame.f_code.co_name == "wait":
            raise KeyboardInterrupt  # which also removes this function

    def work():
        sys.setprofile(interrupt_when_cancelled if interruptible else None)
        try:
            outcome.set_result((function(*args, **more), None))
        except BaseException as error:
            outcome.set_result((None, error))

    threading.Thread(target=work, daemon=True).start()
    finished = asyncio.wrap_future(outcome)
    try:
        result, error = await asyncio.shield(finished)
    except asyncio.CancelledError:
        cancelled.set()
        await uninterrupted(asyncio.wait([finished]))
        raise
    if error:
        raise error
    return result


@asynccontextmanager
async def entered(make, *args, **more):
    with_block = ExitStack()
    try:
        value = await in_thread(lambda: with_block.enter_context(make(*args, **more)))
        yield value if isinstance(value, int | str) else Facade(value)
    except BaseException as error:
        await in_thread(with_block.__exit__, type(error), error, None, interruptible=False)
        raise
    await in_thread(with_block.close, interruptible=False)


connect = functools.partial(entered, sync.connect)


class Facade:
    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        member = getattr(self._blocking, name)
        if isinstance(member, sync.Reader | sync.Writer):
            return Facade(member)
        if name in ("spawn", "attach", "session", "forward_local", "forward_remote", "snapshot"):
            return functools.partial(entered, member)
        return functools.partial(self._call, member) if callable(member) else member

    async def _call(self, method, *args, **more):
        if progress := more.get("progress"):  # the suite's callbacks belong on the suite's loop
            more["progress"] = functools.partial(_call_on, asyncio.get_running_loop(), progress)
        if args and inspect.iscoroutinefunction(sink := args[0]):
            loop = asyncio.get_running_loop()
            args = [lambda chunk: asyncio.run_coroutine_threadsafe(sink(chunk), loop).result()]
        return await in_thread(method, *args, **more)


def _call_on(loop, function, argument):
    async def call():
        function(argument)

    asyncio.run_coroutine_threadsafe(call(), loop).result()
