"""The client's state machine, against a model of what the far side writes."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sandline
from sandline_daytona_pty._framing import OUTPUT_FRAME, WINDOWS, Exit, Framing, Output

NONCE = "0123456789abcdef"
MARKER = b"\xf5" + NONCE.encode()

payloads = st.lists(
    st.binary(min_size=1, max_size=8) | st.sampled_from([MARKER[:-1] + b"!", b"\xf5", b";"]),
    min_size=1,
    max_size=3,
).map(b"".join)
sessions = st.lists(st.builds(Output, st.sampled_from(list(WINDOWS)), payloads), max_size=4).map(
    lambda frames: [*frames, Output("stderr", b""), Output("stdout", b""), Exit(7)]
)
repeatable = settings(max_examples=25, deadline=None, database=None, derandomize=True)


def wire(events):
    """A pong interrupts each frame of stdout, as it may, and one comes last."""
    numbers = iter(range(1000))

    def record(kind, value=""):
        body = f"{kind}{0 if kind == 'S' else next(numbers)} {value}"
        return MARKER + f"{body}|{body};".encode()

    data = b""
    for event in events:
        if isinstance(event, Exit):
            data += record("X", event.status)
        elif event.stream == "stdout":
            data += event.data + record("P") + record("O", len(event.data))
        else:
            data += record("S") + event.data + record("E", len(event.data))
    return data + record("P")


def receive(*chunks, into):
    framing = Framing(NONCE)
    for chunk in chunks:
        for event in framing.receive(chunk):
            into.append(event)
    return into


@repeatable
@given(sessions)
def test_a_split_at_any_offset_changes_nothing(events):
    data = wire(events)
    for offset in range(len(data) + 1):
        assert receive(data[:offset], data[offset:], into=[]) == events
    assert receive(*(bytes([value]) for value in data), into=[]) == events


@repeatable
@given(sessions, st.integers(1, 60))
def test_a_gap_at_any_offset_raises_before_any_later_byte(events, size):
    data = wire([*events, Exit(0), Exit(0)])
    for offset in range(len(wire(events)) - size):
        seen = []
        with pytest.raises(sandline.IntegrityError):
            receive(data[:offset], data[offset + size :], into=seen)
        assert seen == events[: len(seen)]


@repeatable
@given(sessions, st.binary(min_size=1, max_size=300), st.booleans())
def test_garbage_at_any_offset_is_never_delivered(events, garbage, marked):
    data = wire(events)
    for offset in range(len(data) + 1):
        seen = []
        with suppress(sandline.IntegrityError):
            receive(data[:offset], MARKER * marked + garbage + b"\0", data[offset:], into=seen)
        assert seen == events[: len(seen)]


def test_endless_garbage_is_refused_and_the_failure_stays():
    framing = Framing(NONCE)
    for data in (bytes(2 * OUTPUT_FRAME), wire([Exit(0)])):
        with pytest.raises(sandline.IntegrityError):
            list(framing.receive(data))


def test_credit_counts_messages_as_well_as_bytes():
    for frames, size, credit in ((13, 1, 26), (1, OUTPUT_FRAME, 66), (1, 1, None)):
        framing = Framing(NONCE)
        list(framing.receive(wire([Output("stdout", bytes(size))] * frames)))
        framing.return_credit("stdout")
        assert framing.take_outgoing() == (b"stdout 0 %d\n" % credit if credit else b"")
