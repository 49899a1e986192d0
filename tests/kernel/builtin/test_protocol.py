"""The Python launcher's protocol, with no I/O and no real time."""

import itertools

import pytest

from sandline._builtin.launchers.python.remote.protocol import (
    HELLO,
    MAX_WINDOW,
    RUN,
    STDIN,
    STDOUT,
    Damaged,
    Endpoint,
)

NONCE, NEXT_NONCE = b"\xf5nonce-1", b"\xf5nonce-2"
FRAMES = [(RUN, 1, b"a\0b"), (STDIN, 1, bytes(range(60))), (STDIN, 1, b""), (STDOUT, 2, NONCE[:5])]


def take(endpoint, now=0):
    return b"".join(endpoint.take_outgoing(now))


def connect(sender, receiver, nonce):
    sender.connect(nonce)
    receiver.connect(nonce)
    assert list(sender.receive(take(receiver), 0)) == []


def pair(message_limit=0, frames=()):
    sender, receiver = Endpoint(1 << 20, message_limit), Endpoint(1 << 20)
    connect(sender, receiver, NONCE)
    for frame in frames:
        sender.send(*frame)
    return sender, receiver


WIRE = take(pair(frames=FRAMES)[0])


def test_input_split_at_any_two_offsets_gives_the_same_frames():
    for first, second in itertools.combinations_with_replacement(range(len(WIRE) + 1), 2):
        _, receiver = pair()
        pieces = (WIRE[:first], WIRE[first:second], WIRE[second:])
        assert [frame for piece in pieces for frame in receiver.receive(piece, 0)] == FRAMES


def test_any_gap_is_noticed_by_the_next_heartbeats_and_nothing_after_it_is_delivered():
    sender, _ = pair(frames=FRAMES)
    take(sender)
    heartbeats = [sender.ping() or take(sender) for _ in range(2)]
    for start, end in itertools.combinations(range(len(WIRE) + 1), 2):
        _, receiver = pair()
        delivered = []
        with pytest.raises(Damaged):  # noqa: PT012
            for piece in (WIRE[:start] + WIRE[end:], *heartbeats):
                delivered.extend(receiver.receive(piece, 0))
        assert delivered == FRAMES[: len(delivered)]


def test_a_cut_at_any_offset_loses_and_repeats_nothing():
    for first, second in itertools.product(range(len(WIRE) + 1), range(0, len(WIRE), 7)):
        sender, receiver = pair(frames=FRAMES)
        delivered = list(receiver.receive(take(sender)[:first], 0))
        connect(sender, receiver, NEXT_NONCE)
        delivered += receiver.receive(take(sender)[:second], 0)
        connect(sender, receiver, NONCE)
        delivered += receiver.receive(take(sender), 0)
        assert delivered == FRAMES


def test_nothing_is_sent_again_until_the_peer_has_said_what_it_has():
    sender, receiver = pair(frames=FRAMES)
    take(sender)
    sender.connect(NEXT_NONCE, hello=b"hi")
    receiver.connect(NEXT_NONCE)
    assert list(receiver.receive(take(sender), 0)) == [(HELLO, 0, b"hi")]


def test_an_oversized_frame_is_refused_at_its_header():
    sender, _ = pair(frames=[(STDIN, 1, bytes(101))])
    receiver = Endpoint(100)
    receiver.connect(NONCE)
    with pytest.raises(Damaged):
        list(receiver.receive(take(sender)[:20], 0))


def test_acknowledging_what_was_never_sent_is_refused():
    _, receiver = pair()
    list(receiver.receive(WIRE, 0))
    stranger = Endpoint(100)
    stranger.connect(NEXT_NONCE)
    receiver.connect(NEXT_NONCE)
    with pytest.raises(Damaged, match="not sent"):
        list(stranger.receive(take(receiver), 0))


def flood(rate, round_trip, seconds, change=None):
    """Send bulk data over a simulated link. Return the bytes delivered, and each frame's wait."""
    sender, receiver = pair(frames=[(RUN, 1, b"")])
    now = busy_until = delivered = 0
    arrivals, waits = [], []
    while now < seconds:
        if change and now > seconds / 4:
            rate = change
        if not arrivals:
            assert sender.room, "it has stalled"
        while data := take(sender, now):
            busy_until = max(busy_until, now) + len(data) / rate
            waits.append((now, busy_until - now))
            arrivals.append((busy_until + round_trip, data))
            if room := sender.room:
                sender.send(STDIN, 1, bytes(room))
        now, data = arrivals.pop(0)
        delivered += sum(len(payload) for *_, payload in receiver.receive(data, now))
        list(sender.receive(take(receiver, now), now))
        if room := sender.room:
            sender.send(STDIN, 1, bytes(room))
    return delivered, waits


@pytest.mark.parametrize("round_trip", [0.001, 0.05, 0.6])
def test_a_slow_link_is_kept_busy_with_under_a_second_of_queue(round_trip):
    delivered, waits = flood(125_000, round_trip, seconds=60)
    assert delivered > 0.9 * 125_000 * 60
    assert max(wait for _, wait in waits) < 1


def test_a_fast_link_gets_the_whole_window():
    delivered, _ = flood(1e9, 0.05, seconds=2)
    assert delivered > 0.6 * MAX_WINDOW / 0.05 * 2


def test_the_queue_shrinks_again_after_a_link_slows_down():
    _, waits = flood(2e6, 0.05, seconds=80, change=125_000)
    assert max(wait for now, wait in waits if now > 60) < 1


@pytest.mark.parametrize("size", [1, 1000, 16_000])
def test_unacknowledged_frames_fit_the_connections_message_limit(size):
    sender, receiver = pair(message_limit=200, frames=[(STDOUT, 1, bytes(size))] * 500)
    batches = []
    while frames := list(receiver.receive(take(sender), 0)):
        batches.append(len(frames))
        list(sender.receive(take(receiver), 0))
    assert sum(batches) == 500
    assert (max(batches) - 1) * (2 + size // 1024) < 200
