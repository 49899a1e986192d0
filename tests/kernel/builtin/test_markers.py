import pytest
from hypothesis import given
from hypothesis import strategies as st

import sandline
from sandline._builtin.launchers.sh.bootstrap import first_line
from sandline._builtin.launchers.sh.markers import Marker, Scanner
from sandline._builtin.launchers.sh.worker import TerminalWorker

NONCE = "0123456789ABCDEF0123"
OPENING = b"\xf5" + NONCE.encode()

lookalikes = st.integers(0, len(OPENING) - 1).map(lambda size: OPENING[:size])
markers = st.builds(Marker, st.sampled_from("RSXFN"), st.integers(0, 1 << 22))
pieces = st.lists(st.one_of(st.binary(max_size=8), lookalikes.map(lambda b: b + b"!"), markers))


def joined(events):
    merged = [b""]
    for event in events:
        if isinstance(event, Marker):
            merged += [event, b""]
        else:
            merged[-1] += event
    return merged


@given(pieces, lookalikes)
def test_a_stream_split_at_any_offset_gives_the_same_events(events, last):
    events = [*events, last, Marker("X", 0)]
    wire = b"".join(
        OPENING + f"{e.kind}{e.number};".encode() if isinstance(e, Marker) else e for e in events
    )
    for offset in range(len(wire) + 1):
        scanner = Scanner(NONCE)
        assert joined(scanner.feed(wire[:offset]) + scanner.feed(wire[offset:])) == joined(events)
        assert not scanner.undecided


@given(st.text())
def test_text_is_never_held_back(text):
    assert b"".join(Scanner(NONCE).feed(text.encode())) == text.encode()


@pytest.mark.parametrize("body", [b";", b"7;", b"Xy;", b"X" + b"1" * 20])
def test_a_damaged_marker_is_an_integrity_error(body):
    with pytest.raises(sandline.IntegrityError):
        Scanner(NONCE).feed(OPENING + body)


def test_the_terminal_script_fits_in_one_canonical_line():
    given = {
        "sl_nonce": NONCE,
        "sl_tag": "x" * 30,
        "sl_supervisor": 1 << 22,
        "sl_other_user": "yes",
    }
    assert len(first_line(*TerminalWorker._scripts, **given)) < 4000
