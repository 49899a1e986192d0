"""A TCP proxy that injects faults: it can delay or discard data, and cut connections."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar, cast

from sandline_contract._subject import LinkControl

_T = TypeVar("_T")
_PACKET = 4096


class FaultProxy(LinkControl):
    """A TCP proxy to `host:port` whose connections a test can break.

    Use it in a `with` block. It listens on 127.0.0.1 at `self.port`, and runs in its own thread.
    `round_trip` is the latency to add, in seconds. `rate` limits each direction to that many bytes
    a second, which all connections share.
    """

    def __init__(
        self,
        port: int,
        *,
        host: str = "127.0.0.1",
        round_trip: float = 0,
        rate: float | None = None,
    ) -> None:
        if rate is not None and not rate > 0:
            raise ValueError("rate must be above 0; leave it out for no limit")
        self.port = 0
        self.connections = 0
        """How many connections the proxy has accepted."""
        self._upstream = (host, port)
        self._delay = round_trip / 2
        self._rate = rate
        self._busy_until = {True: -math.inf, False: -math.inf}
        """When each direction will have sent the packets that it has accepted."""
        self._ends: set[_End] = set()
        self._bytes_until_cut: float = math.inf
        self._idle_limit: float = math.inf
        self._stalled_until = self._down_until = -math.inf

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._await(self._loop.create_server(self._accept, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._idle_checker = asyncio.run_coroutine_threadsafe(
            self._cut_idle_connections(), self._loop
        )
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
        self._call(lambda: setattr(self, "_bytes_until_cut", size))

    def cut_for(self, seconds: float) -> None:
        self._down_until = self._loop.time() + seconds
        self.cut()

    def silence(self) -> None:
        def fall_silent() -> None:
            for end in self._ends:
                end.silent = True

        self._call(fall_silent)

    def cut_when_idle(self, seconds: float) -> None:
        self._idle_limit = seconds

    def stall(self, seconds: float) -> None:
        """Buffer all data for this long, then deliver it in order."""
        self._call(lambda: setattr(self, "_stalled_until", self._loop.time() + seconds))

    def refuse(self) -> None:
        """Close every connection and refuse new ones, as if the host had died."""
        self._call(self._server.close)
        self.cut()

    def _await(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _call(self, function: Callable[[], object]) -> None:
        async def call() -> None:
            function()
            await asyncio.sleep(0)  # sockets close on the event loop's next iteration

        self._await(call())

    async def _finish(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        self._cut()
        await asyncio.sleep(0)

    def _cut(self) -> None:
        self._bytes_until_cut = math.inf
        for end in list(self._ends):
            end.abort()

    async def _cut_idle_connections(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            for end in list(self._ends):
                if (
                    self._loop.time() - max(end.last_received, end.peer.last_received)
                    > self._idle_limit
                ):
                    end.abort()

    def _accept(self) -> "_End":
        self.connections += 1
        client, server = _End(self, from_client=True), _End(self, from_client=False)
        client.peer, server.peer = server, client
        if self._loop.time() < self._down_until:
            client.abort()
        return client


class _End(asyncio.Protocol):
    """One of a connection's two sockets. It forwards what it receives to `peer`, with the delay."""

    peer: "_End"

    def __init__(self, proxy: FaultProxy, from_client: bool) -> None:
        self.silent = False
        self.transport: asyncio.Transport | None = None
        self._proxy = proxy
        self._loop = proxy._loop
        self._from_client = from_client
        self._in_flight: deque[bytes] = deque()
        self._backlog: deque[bytes] = deque()
        """Packets that wait for the rate limit."""
        self._peer_is_full = False
        self._aborted = False
        self.last_received = self._loop.time()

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
            self._connecting = self._loop.create_task(self._connect_upstream(self.transport))

    async def _connect_upstream(self, transport: asyncio.Transport) -> None:
        # Pause here, because Python 3.11.2 ignores pause_reading() in connection_made().
        transport.pause_reading()
        try:
            await self._loop.create_connection(lambda: self.peer, *self._proxy._upstream)
            transport.resume_reading()
        except OSError:
            self.abort()

    def data_received(self, data: bytes) -> None:
        self.last_received = self._loop.time()
        if self._from_client:
            self._proxy._bytes_until_cut -= len(data)
            if self._proxy._bytes_until_cut < 0:
                if not self._in_flight:  # these bytes must not overtake delayed ones
                    self._deliver(data[: int(self._proxy._bytes_until_cut)])
                self._proxy._cut()
                return
        self._throttle(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._proxy._ends.discard(self)
        self._throttle(b"")

    def _throttle(self, data: bytes) -> None:
        if not (rate := self._proxy._rate):
            self._send(data)
            return
        was_idle = not self._backlog
        self._backlog += [data[at : at + _PACKET] for at in range(0, len(data) or 1, _PACKET)]
        if was_idle:
            self._schedule_packet(rate)
        self._update_reading()

    def _schedule_packet(self, rate: float) -> None:
        """Queue one packet at a time, so that connections take turns."""
        busy_until = self._proxy._busy_until
        start = max(self._loop.time(), busy_until[self._from_client])
        busy_until[self._from_client] = done = start + len(self._backlog[0]) / rate
        self._loop.call_at(done, self._send_packet, rate)

    def _send_packet(self, rate: float) -> None:
        self._send(self._backlog.popleft())
        if self._backlog and not self._aborted:
            self._schedule_packet(rate)
        self._update_reading()

    def _update_reading(self) -> None:
        if self.transport and (self._backlog or self._peer_is_full):
            self.transport.pause_reading()
        elif self.transport:
            self.transport.resume_reading()

    def _send(self, data: bytes) -> None:
        delay = max(self._proxy._delay, self._proxy._stalled_until - self._loop.time())
        if delay or self._in_flight:
            # Timers that are due at the same time can fire in any order, so queue the data.
            self._in_flight.append(data)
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
        self.peer._peer_is_full = True
        self.peer._update_reading()

    def resume_writing(self) -> None:
        self.peer._peer_is_full = False
        self.peer._update_reading()
