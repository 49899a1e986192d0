"""The protocol between the client and the launcher. Both ends use this module. It does no I/O.

A connection is a stream of bytes that may be slow, may break and may lose data. On top of it, an
`Endpoint` delivers frames in order and exactly once.

    header   kind, call, size of the payload, number of frames received so far
    payload
    trailer  the connection's nonce, and this frame's position on the connection

1. Gaps. If bytes are lost, the trailer is not where the header said, or has the wrong position. A
   frame is delivered only after its trailer, so nothing that follows a gap is ever delivered.
2. Resuming. A frame is kept until the peer says that it has received it. On a new connection, each
   end first says how many frames it has, and the other sends the rest again.
3. Latency. Bulk data is sent only while there is `room` in the window. The window follows the speed
   of the connection, so a small call never waits behind more than a fraction of a second of data.
4. Memory. Each stream of a call has its own credit, which the reader returns as it consumes data.
   The callers of this module keep that count, with the sizes given here.
"""

from __future__ import annotations

from struct import Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# These two belong to one connection. They are not counted, and never sent again.
ACKNOWLEDGE = 0
HELLO = 1  # the launcher's first frame, which says whether the last connection's session goes on

# A call's streams. An empty payload is end-of-file.
STDIN, STDOUT, STDERR = 2, 3, 4
CREDIT = 5  # stream, bytes. For STDIN, 0 bytes means that no more input is wanted.

# From the client. These start a call, which ends with DONE or FAILED.
RUN = 6  # timeout, columns, rows, has input, is a launcher, and the program as `Program` reads it
FILE = 7  # user, operation, path, arguments...
KILL = 8  # another call, or 0 for every process
CLOSE = 9
START_JOB = 18  # id, output to keep, expiry, timeout, and the program
LIST_JOBS = 19
REMOVE_LOST_JOB = 21  # id
# A connection: "job" and its id, "port" and its number, or "accepted" and a listener's call.
# Or "listen" and a port: STARTED has the port, and STDOUT a byte for each connection that waits.
SOCKET = 20
# From the client, about a call that is under way.
TIMEOUT = 10  # seconds
SIGNAL = 11  # name
RESIZE = 12  # columns, rows
DISCARD = 13  # nobody will read the rest of the output
ENVIRONMENT = 14  # variables...: what later commands inherit

# From the launcher.
STARTED = 15  # the process, as pid:start
DONE = 16  # for RUN: status, timed out, killed for memory, background processes...
FAILED = 17  # kind, errno, reason, path

MAX_WINDOW = 4 << 20
MAX_DATA = 256 << 10
MAX_REQUEST = 8 << 20
OUTPUT_CREDIT = FILE_CREDIT = 4 << 20
INPUT_CREDIT = 1 << 20
"""Less than the others, because unread input takes up the sandbox's memory."""
NONCE_SIZE = 8
JOB_RECORD = Struct("!QI")
"""The offset and size that precede data from a job's supervisor."""

_HEADER = Struct("!BIIQ")
_TRAILER = Struct(f"!{NONCE_SIZE}sI")
_PLEASE_ACKNOWLEDGE = 0x80  # a flag in the kind

_MIN_WINDOW, _FIRST_WINDOW = 16 << 10, 64 << 10
# The window grows while data queues for less than the first time, and shrinks above the second.
_SHORT_QUEUE_SECONDS, _LONG_QUEUE_SECONDS = 0.2, 0.4
# A terminal may split a frame into about one message for each KiB, plus two.
_BYTES_PER_MESSAGE = 1024


class Damaged(Exception):
    """The connection lost or added bytes."""


def pack(*fields: object) -> bytes:
    """Join fields into a payload. No field holds a NUL."""
    return b"\0".join([f if isinstance(f, bytes) else str(f).encode() for f in fields])


class Endpoint:
    """One end of the protocol. `now` is always a monotonic time in seconds.

    `max_payload` limits what the peer may send. If `message_limit` is not 0, it is how many unread
    messages the connection can hold on their way to the peer.
    """

    def __init__(self, max_payload: int, message_limit: int = 0) -> None:
        self._max_payload = max_payload
        self._limit = message_limit * _BYTES_PER_MESSAGE or 2 * MAX_WINDOW
        self._overhead = 2 * _BYTES_PER_MESSAGE if message_limit else 64
        self.forget_session()
        self.connect(bytes(NONCE_SIZE))

    def forget_session(self) -> None:
        """Count frames from 0 again. Call this before the first frame that follows HELLO."""
        self._kept: list[tuple[int, int, bytes]] = []
        self._kept_size = 0
        self._acknowledged = 0
        self._received = 0
        self._may_amend = False

    def connect(self, nonce: bytes, hello: bytes | None = None) -> None:
        """Start on a new connection, and forget what was only partly received on the last one."""
        self.awaits_reply = False
        self._nonce = nonce
        self._hello = hello
        self._pieces: list[bytes] = []
        """What has arrived of the next frame. It is joined only once `_missing` bytes have too."""
        self._missing = 0
        self._position_in = self._position_out = 0
        self._knows_what_peer_has = False
        self._owes_acknowledgement = True
        self._wants_reply = False
        self._written = 0
        """How many of the kept frames have been written to this connection."""
        self._written_size = 0
        self._window = min(_FIRST_WINDOW, self._limit)
        self._untimed_size = self._window  # so that the first frame measures the round trip
        self._timed: list[tuple[int, float, int, int]] = []
        """For each frame that asked to be acknowledged: number, time, bytes in flight, growth."""
        self._round_trip = float("inf")

    @property
    def room(self) -> int:
        """How much bulk data may go in the next frame. With 0, wait until more is received."""
        return min(self._window // 4, MAX_DATA) if self._kept_size < self._window else 0

    @property
    def all_acknowledged(self) -> bool:
        return not self._kept

    @property
    def stuck_at(self) -> tuple[int, int] | None:
        """If a frame is under way in either direction, how many have got through in each."""
        return (self._acknowledged, self._received) if self._kept or any(self._pieces) else None

    @property
    def all_written(self) -> bool:
        return self._written == len(self._kept)

    @property
    def has_outgoing(self) -> bool:
        is_due = self._written and self._untimed_size >= self._window // 4
        return bool(self._owes_acknowledgement or is_due or not self.all_written)

    def send(self, kind: int, call: int, payload: bytes = b"") -> None:
        self._kept.append((kind, call, payload))
        self._kept_size += len(payload) + self._overhead
        self._may_amend = True

    def prepend(self, kind: int, call: int, data: bytes) -> bool:
        """Add to the start of the last frame, if it is that one and has not been written yet."""
        if not (self._may_amend and self._kept[-1][:2] == (kind, call)):
            return False
        self._kept[-1] = (kind, call, data + self._kept[-1][2])
        self._kept_size += len(data)
        return True

    def ping(self) -> None:
        """Ask the peer for a reply. `awaits_reply` is true until any frame arrives."""
        self._wants_reply = self.awaits_reply = True

    def acknowledge(self) -> None:
        """Tell the peer what has been received, though it has not asked."""
        self._owes_acknowledgement = True

    def take_outgoing(self, now: float) -> list[bytes]:
        """Return the bytes to write to the connection next."""
        pieces: list[bytes] = []
        self._may_amend = False
        if self._hello is not None:
            self._encode(pieces, HELLO, 0, self._hello)
            self._hello, self._owes_acknowledgement = None, True
        while (
            self._knows_what_peer_has
            and self._written < len(self._kept)
            and self._written_size < self._limit
        ):
            kind, call, payload = self._kept[self._written]
            self._written += 1
            self._written_size += len(payload) + self._overhead
            self._untimed_size += len(payload) + self._overhead
            self._encode(pieces, kind | self._flag_if_due(now), call, payload)
        # If the window has shrunk, what is in flight may fill it without having asked.
        flag = self._flag_if_due(now) if self._written else 0
        if flag or self._wants_reply:
            self._encode(pieces, ACKNOWLEDGE | _PLEASE_ACKNOWLEDGE, 0, b"")
        elif self._owes_acknowledgement:
            self._encode(pieces, ACKNOWLEDGE, 0, b"")
        self._wants_reply = False
        return pieces

    def receive(self, data: bytes, now: float) -> Iterator[tuple[int, int, bytes]]:
        """Yield the kind, call and payload of each frame that `data` completes.

        Raises `Damaged` at a gap. The connection cannot be used after that, but a new one can.
        """
        self._pieces += [data] if data else []
        self._missing -= len(data)
        buffer, start = b"".join(self._pieces) if self._missing <= 0 else b"", 0
        while self._missing <= 0:
            self._missing = start + _HEADER.size - len(buffer)
            if self._missing <= 0:
                kind, call, size, acknowledged = _HEADER.unpack_from(buffer, start)
                if size > self._max_payload:
                    raise Damaged("a frame's header is damaged")
                end = start + _HEADER.size + size
                self._missing = end + _TRAILER.size - len(buffer)
            if self._missing > 0:
                self._pieces = [buffer[start:]]
                break
            if not buffer.startswith(_TRAILER.pack(self._nonce, self._position_in), end):
                raise Damaged("a frame is missing, or part of one")
            if kind != HELLO:
                self._release(acknowledged, now)
                self._knows_what_peer_has = True
            payload, start = buffer[start + _HEADER.size : end], end + _TRAILER.size
            self._position_in = (self._position_in + 1) & 0xFFFFFFFF
            self.awaits_reply = False
            if kind & _PLEASE_ACKNOWLEDGE:
                self._owes_acknowledgement, kind = True, kind ^ _PLEASE_ACKNOWLEDGE
            self._received += kind > HELLO
            if kind != ACKNOWLEDGE:
                yield kind, call, payload
        # A frame that lost bytes may never fill up, but the next heartbeat's trailer shows in it.
        tail = b"".join([piece[-_TRAILER.size :] for piece in self._pieces[-_TRAILER.size :]])
        if len(tail) >= _TRAILER.size and tail.startswith(self._nonce, -_TRAILER.size):
            raise Damaged("part of a frame is missing")

    def _encode(self, pieces: list[bytes], kind: int, call: int, payload: bytes) -> None:
        header = _HEADER.pack(kind, call, len(payload), self._received)
        pieces += (header, payload, _TRAILER.pack(self._nonce, self._position_out))
        self._position_out = (self._position_out + 1) & 0xFFFFFFFF
        self._owes_acknowledgement = False

    def _flag_if_due(self, now: float) -> int:
        """Ask for an acknowledgement four times in each window, and note when."""
        if self._untimed_size < self._window // 4:
            return 0
        # A window that is not being used has not shown that the connection can carry more.
        growth = self._untimed_size if self._kept_size >= self._window // 2 else 0
        self._timed.append((self._acknowledged + self._written, now, self._written_size, growth))
        self._untimed_size = 0
        return _PLEASE_ACKNOWLEDGE

    def _release(self, acknowledged: int, now: float) -> None:
        count = acknowledged - self._acknowledged
        if not 0 <= count <= (self._written if self._knows_what_peer_has else len(self._kept)):
            raise Damaged("the peer acknowledged frames that were not sent")
        size = sum([len(frame[2]) for frame in self._kept[:count]]) + count * self._overhead
        del self._kept[:count]
        self._acknowledged = acknowledged
        self._kept_size -= size
        if self._knows_what_peer_has:
            self._written -= count
            self._written_size -= size
        while self._timed and self._timed[0][0] <= acknowledged:
            _, sent, in_flight, growth = self._timed.pop(0)
            self._adapt_window(now - sent, in_flight, growth)

    def _adapt_window(self, delay: float, in_flight: int, growth: int) -> None:
        self._round_trip = min(self._round_trip, delay)
        queued_for = delay - self._round_trip
        # The most that can be in flight without a long queue, at the speed that was just seen.
        fits = int(in_flight * (self._round_trip + _LONG_QUEUE_SECONDS) / max(delay, 1e-6))
        if queued_for < _SHORT_QUEUE_SECONDS:
            grown = min(self._window + growth, fits, MAX_WINDOW, self._limit)
            self._window = max(grown, self._window)
        elif queued_for > _LONG_QUEUE_SECONDS:
            self._window = min(max(fits, self._window // 2, _MIN_WINDOW), self._window)
