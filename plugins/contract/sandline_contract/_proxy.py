"""A TCP proxy on loopback that delays, stalls, cuts and swallows."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar, cast

from sandline_contract._subject import LinkControl

_T = TypeVar("_T")


class FaultProxy(LinkControl):
    """Forwards `127.0.0.1:self.port` to `port`, from a thread of its own, inside a `with` block."""

    def __init__(self, port: int, *, host: str = "127.0.0.1", round_trip: float = 0) -> None:
        self.port = 0
        self.connections = 0
        """How many it has accepted."""
        self._upstream = (host, port)
        self._delay = round_trip / 2
        self._ends: set[_End] = set()
        self._budget: float = math.inf
        self._idle_limit: float = math.inf
        self._stalled_until = -math.inf

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._await(self._loop.create_server(self._accept, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._sweeper = asyncio.run_coroutine_threadsafe(self._cut_idle_ones(), self._loop)
        return self

    def __exit__(self, *error: object) -> None:
        self.refuse()
        self._await(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self) -> None:
        self._call(self._cut)

    def cut_after(self, size: int) -> None:
        self._call(lambda: setattr(self, "_budget", size))

    def silence(self) -> None:
        def fall_silent() -> None:
            for end in self._ends:
                end.silent = True

        self._call(fall_silent)

    def cut_when_idle(self, seconds: float) -> None:
        self._idle_limit = seconds

    def stall(self, seconds: float) -> None:
        """Hold everything back for this long, then deliver it in order."""
        self._call(lambda: setattr(self, "_stalled_until", self._loop.time() + seconds))

    def refuse(self) -> None:
        """Cut, and accept nothing more, like a host that has died."""
        self._call(self._server.close)
        self.cut()

    def _await(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _call(self, function: Callable[[], object]) -> None:
        async def call() -> None:
            function()
            await asyncio.sleep(0)  # sockets close on the next turn

        self._await(call())

    async def _finish(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        self._cut()
        await asyncio.sleep(0)

    def _cut(self) -> None:
        self._budget = math.inf
        for end in list(self._ends):
            end.abort()

    async def _cut_idle_ones(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            for end in list(self._ends):
                if self._loop.time() - max(end.last_heard, end.peer.last_heard) > self._idle_limit:
                    end.abort()

    def _accept(self) -> "_End":
        self.connections += 1
        client, server = _End(self, from_client=True), _End(self, from_client=False)
        client.peer, server.peer = server, client
        return client


class _End(asyncio.Protocol):
    """One socket. What it receives goes to its peer's, after the delay."""

    peer: "_End"

    def __init__(self, proxy: FaultProxy, from_client: bool) -> None:
        self.silent = False
        self.transport: asyncio.Transport | None = None
        self._proxy = proxy
        self._loop = proxy._loop
        self._from_client = from_client
        self._in_flight: deque[bytes] = deque()
        self._aborted = False
        self.last_heard = self._loop.time()

    def abort(self) -> None:
        for end in (self, self.peer):
            end._aborted = True
            if end.transport:
                end.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._proxy._ends.add(self)
        if self._aborted:
            self.transport.abort()
        elif self._from_client:
            self._dialling = self._loop.create_task(self._dial(self.transport))

    async def _dial(self, transport: asyncio.Transport) -> None:
        transport.pause_reading()  # here, since Python 3.11.2 ignores it in connection_made
        try:
            await self._loop.create_connection(lambda: self.peer, *self._proxy._upstream)
            transport.resume_reading()
        except OSError:
            self.abort()

    def data_received(self, data: bytes) -> None:
        self.last_heard = self._loop.time()
        if self._from_client:
            self._proxy._budget -= len(data)
            if self._proxy._budget < 0:
                if not self._in_flight:  # which these bytes must not overtake
                    self._deliver(data[: int(self._proxy._budget)])
                self._proxy._cut()
                return
        self._send(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._proxy._ends.discard(self)
        self._send(b"")

    def _send(self, data: bytes) -> None:
        delay = max(self._proxy._delay, self._proxy._stalled_until - self._loop.time())
        if delay or self._in_flight:
            self._in_flight.append(data)  # timers that fall due together may fire in any order
            self._loop.call_later(delay, lambda: self._deliver(self._in_flight.popleft()))
        else:
            self._deliver(data)

    def _deliver(self, data: bytes) -> None:
        transport = self.peer.transport
        if transport and not transport.is_closing() and not self.silent:
            if data:
                transport.write(data)
            else:
                transport.close()

    def pause_writing(self) -> None:
        if self.peer.transport:
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer.transport:
            self.peer.transport.resume_reading()
