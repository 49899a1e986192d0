r"""The protocol that carries pipes over a raw terminal. This is the client's end, without I/O.

A terminal has one output stream and no EOF, and Daytona's can drop output. So framer.sh, in the
sandbox, sends output in frames and follows each with a record that gives its size. The client holds
the output back until that record confirms that all of it arrived.

A record is `\xf5 NONCE BODY | BODY ;`. The body is a kind, a sequence number, a space and a value.
All kinds share one sequence. The body is sent twice so that losing bytes inside it cannot produce a
different valid record. Bytes outside records are output.

    O size      ends a frame of stdout; size 0 is EOF      A   the client may send more input
    S           starts a frame of stderr (not numbered)    P   answers a ping
    E size      ends a frame of stderr; size 0 is EOF      B   input was lost
    X status    the program has exited                     F   why the program cannot start

The client sends numbered lines, `VERB NUMBER VALUE`:

    input size      a frame of stdin follows               eof    closes stdin
    stdout credit   allows more stdout                     ping   a heartbeat
    stderr credit   allows more stderr                     quit   tells framer.sh to exit

framer.sh runs until `quit`, because a terminal that closes may drop its last output.

Flow control: Daytona queues 256 messages for a client, however small they are, and drops the rest.
So each stream starts with a window of credit, counted in messages, and pauses when that runs out. A
frame costs two, plus one for each KiB. A stream may exceed its credit by one frame. The windows are
sized so that both streams, an acknowledgement and four ping replies still fit in the queue.
"""

import functools
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from sandline import ConnectFailed, IntegrityError

Stream = Literal["stdout", "stderr"]

INPUT_FRAME = 512 << 10
OUTPUT_FRAME = 64 << 10
WINDOWS: dict[Stream, int] = {"stdout": 100, "stderr": 16}

_RECORD = re.compile(rb"([A-Z])([0-9]{1,18}) ([ -z]*)\|\1\2 \3")
_LONGEST_RECORD = 200


@dataclass(frozen=True)
class Output:
    stream: Stream
    data: bytes
    """Empty at EOF."""


@dataclass(frozen=True)
class Exit:
    status: int


class Framing:
    def __init__(self, nonce: str) -> None:
        self.may_send_input = True
        """Only one frame of input may be unacknowledged at a time."""
        self._nonce = nonce
        self._marker = b"\xf5" + nonce.encode()
        self._outgoing = bytearray()
        self._lines_sent = 0
        self._records_seen = 0
        self._unparsed = b""
        self._stream: Stream = "stdout"
        self._held = {stream: bytearray() for stream in WINDOWS}
        self._credit_to_return = dict.fromkeys(WINDOWS, 0)
        self._failure: IntegrityError | None = None

    def remote_script(self, argv: Sequence[str], lease: float) -> str:
        """Return the script that runs `argv` in the sandbox.

        The script exits if the client is silent for `lease` seconds. With 0 it waits forever.
        """
        windows = " ".join(f"sl_{stream}_window={size}" for stream, size in WINDOWS.items())
        return (
            f"sl_nonce={self._nonce} sl_frame={OUTPUT_FRAME} sl_lease={math.ceil(lease)} "
            f"{windows}\nset -- {shlex.join(argv)}\n{_framer()}"
        )

    def send(self, verb: str, value: object = "") -> None:
        self._outgoing += f"{verb} {self._lines_sent} {value}\n".encode()
        self._lines_sent += 1

    def send_input(self, data: bytes) -> None:
        assert self.may_send_input
        self.may_send_input = False
        self.send("input", len(data))
        self._outgoing += b"\n%s%s\n" % (data, self._nonce.encode())

    def return_credit(self, stream: Stream) -> None:
        """Return the credit for the output received so far. Small amounts are batched."""
        if self._credit_to_return[stream] >= WINDOWS[stream] // 4:
            self.send(stream, self._credit_to_return[stream])
            self._credit_to_return[stream] = 0

    def take_outgoing(self) -> bytes:
        data = bytes(self._outgoing)
        self._outgoing.clear()
        return data

    def receive(self, data: bytes) -> Iterator[Output | Exit]:
        """Parse terminal output, and yield the events that are complete and verified.

        Once bytes have been lost or added, this and every later call raise `IntegrityError`.
        """
        if self._failure:
            raise self._failure
        data, start = self._unparsed + data, 0
        while (found := data.find(self._marker, start)) >= 0:
            self._hold(data[start:found])
            body = found + len(self._marker)
            end = data.find(b";", body, body + _LONGEST_RECORD)
            if end < 0:
                if len(data) >= body + _LONGEST_RECORD:
                    self._fail("a record has no end")
                self._unparsed = data[found:]
                return
            start = end + 1
            if event := self._take(data[body:end]):
                yield event
        # The data may end in part of a marker, so hold back a marker's length. That delays nothing,
        # because output is delivered only when the record after it arrives.
        undecided = max(start, len(data) - len(self._marker))
        self._hold(data[start:undecided])
        self._unparsed = data[undecided:]

    def _hold(self, data: bytes) -> None:
        self._held[self._stream] += data
        if len(self._held[self._stream]) > OUTPUT_FRAME:
            self._fail("a frame has no end")

    def _take(self, text: bytes) -> Output | Exit | None:
        record = _RECORD.fullmatch(text) or self._fail("a record is damaged")
        kind, number, value = record[1], int(record[2]), record[3].decode()
        if (kind == b"E") != (self._stream == "stderr"):
            self._fail("a frame of stderr is incomplete")
        if kind == b"S":
            self._stream = "stderr"
            return None
        if number != self._records_seen:
            self._fail(f"record {number} arrived instead of {self._records_seen}")
        self._records_seen += 1
        match kind:
            case b"O" | b"E":
                return self._end_frame(value)
            case b"X" if value.isdigit():
                return Exit(int(value))
            case b"A":
                self.may_send_input = True
            case b"P":
                pass
            case b"F":
                raise ConnectFailed(f"the sandbox cannot be used: {value}; install it, or BusyBox")
            case b"B":
                self._fail("the sandbox did not receive some input")
            case _:
                self._fail("a record is damaged")
        return None

    def _end_frame(self, size: str) -> Output:
        stream, self._stream = self._stream, "stdout"
        data = bytes(self._held[stream])
        if size != str(len(data)):
            self._fail(f"a frame of {size} bytes arrived with {len(data)}")
        self._held[stream].clear()
        self._credit_to_return[stream] += 2 + len(data) // 1024
        return Output(stream, data)

    def _fail(self, reason: str) -> NoReturn:
        self._failure = IntegrityError(
            f"the terminal lost or added bytes, so the outcome is unknown ({reason})"
        )
        raise self._failure


@functools.cache
def _framer() -> str:
    lines = map(str.strip, Path(__file__).with_name("framer.sh").read_text("ascii").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
