"""What the Python launcher's protocol promises, for any bytes and any order of events."""

from contextlib import suppress

from atheris import FuzzedDataProvider

from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.command import Command
from sandline._builtin.launchers.python.remote import protocol
from sandline._builtin.launchers.python.remote.protocol import Damaged, Endpoint
from sandline.plugin import SpawnRequest

NONCE = b"\xf5nonce-0"


def _receive(chunks):
    endpoint, frames = Endpoint(1000), []
    endpoint.connect(NONCE)
    with suppress(Damaged):
        for chunk in chunks:
            frames.extend(endpoint.receive(chunk, 0))
    return frames


def any_launcher_bytes(data):
    """Splitting may reveal damage sooner, but changes no frame, and no byte is made up."""
    whole, bytewise = _receive([data]), _receive([data[at : at + 1] for at in range(len(data))])
    assert bytewise == whole[: len(bytewise)]
    assert all(payload in data for *_, payload in whole)


def any_launcher_reply(data):
    """A frame from the sandbox is understood or refused. It never leaves a status out of range."""
    command = Command(Channel(None, None), 1, SpawnRequest(argv=("true",)), "/", None)
    for frame in data.split(b"|"):
        with suppress(ValueError):
            command.handle(frame[0] % 32 if frame else 0, frame[1:])
    if command.status.settled and not command.status.error:
        assert 0 <= command.status._value <= 255


def unreliable_connections(data):
    """Across cuts, gaps and delays, each end gets the other's frames in order and exactly once."""
    source = FuzzedDataProvider(data)
    ends = [Endpoint(1 << 20, source.PickValueInList([0, 20])), Endpoint(1 << 20)]
    sent, got, wires, now, connections = [[], []], [[], []], [b"", b""], 0, 0

    def reconnect():
        nonlocal connections
        connections += 1
        for side, end in enumerate(ends):
            end.connect(b"\xf5%07d" % connections)
            wires[side] = b""

    def deliver(side, size):
        wires[side] += b"".join(ends[side].take_outgoing(now))
        chunk, wires[side] = wires[side][:size], wires[side][size:]
        try:
            got[side].extend(ends[1 - side].receive(chunk, now))
        except Damaged:
            reconnect()
        assert got[side] == sent[side][: len(got[side])]

    reconnect()
    while source.remaining_bytes():
        side, size = source.ConsumeIntInRange(0, 1), source.ConsumeIntInRange(0, 255)
        match source.PickValueInList(["send", "bulk", "deliver", "gap", "cut", "wait"]):
            case "send" | "bulk" as action:
                size = ends[side].room if action == "bulk" else size
                frame = (protocol.STDIN, len(sent[side]), bytes([len(sent[side]) % 200]) * size)
                sent[side].append(frame)
                ends[side].send(*frame)
            case "deliver":
                deliver(side, size * size)
            case "gap":
                wires[side] = wires[side][size:]
            case "cut":
                reconnect()
            case "wait":
                now += size / 100
    for _ in range(len(sent[0]) + len(sent[1]) + 10):
        for side, end in enumerate(ends):
            end.ping()
            deliver(side, 1 << 30)
    assert got == sent
    assert all(end.all_acknowledged for end in ends)


def _example():
    endpoint = Endpoint(1000)
    endpoint.connect(NONCE, hello=b"1\0/")
    endpoint.ping()
    return b"".join(endpoint.take_outgoing(0))


EXAMPLES = {
    any_launcher_bytes: [_example()],
    any_launcher_reply: [b"\x0f1:2|\x03out|\x052\x001|\x100\x000\x00", b"\x11file\0ENOENT\0\0"],
    unreliable_connections: [bytes(range(256))],
}
