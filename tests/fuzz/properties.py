"""What each parser promises, for any bytes. An error that is not caught here is a finding."""

import copy
import itertools
import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from atheris import FuzzedDataProvider

from sandline import (
    AgentStep,
    ConnectFailed,
    IntegrityError,
    InvalidRequest,
    ToolCall,
    ToolResult,
    Usage,
)
from sandline._builtin.launchers.sh.markers import Marker, Scanner
from sandline._core.target import parse_options
from sandline.plugin import Target
from sandline_agent import TraceWriter, read_trace
from sandline_agent._show import describe
from sandline_daytona_pty._framing import Exit, Framing, Output
from sandline_daytona_pty._options import DaytonaOptions
from sandline_ssh._options import SshOptions
from tests.fuzz import launcher_protocol

NONCE = "0123456789ABCDEF0123"
OPENING = b"\xf5" + NONCE.encode()
WORDS = [OPENING, OPENING[:9], b"%00", b"%ff", b"://", b"[::1]", b"null", b"1e999", b"NaN", b"[]"]
WORDS += [b"{}", b"9" * 400, b"\\ud800", b"\\u001b", b"\xff\xfe", b"\xef\xbb\xbf", b"\xe2\x80\xa8"]


def _split(data, source):
    cuts = sorted(source.ConsumeIntInRange(0, len(data)) for _ in range(4))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]


def _splittings(data):
    """Whole, at places that the data chooses, and byte by byte."""
    bytewise = [data[at : at + 1] for at in range(min(len(data), 300))]
    return [[data], _split(data, FuzzedDataProvider(data)), [*bytewise, data[300:]]]


def _bytes(source):
    """Output, which may resemble a marker but cannot know all of the nonce."""
    data = source.ConsumeBytes(source.ConsumeIntInRange(0, 40))
    # Without a bar, or a gap could join half a record to output that imitates the rest.
    return data.replace(b"|", b".").replace(b"F0123", b"F012.") + b"."


def _text(source):
    return source.ConsumeUnicodeNoSurrogates(source.ConsumeIntInRange(0, 20))


def _scan(chunks):
    """Bytes and markers one by one, or None for a damaged stream."""
    scanner, events = Scanner(NONCE), []
    try:
        for event in itertools.chain.from_iterable(map(scanner.feed, chunks)):
            events += [event] if isinstance(event, Marker) else event
    except IntegrityError:
        return None
    return events


def any_markers(data):
    """However it is split, a stream means what a regular expression says that it means."""
    data += b"." * 20  # so that nothing is undecided
    pieces = re.split(re.escape(OPENING) + b"([A-Z])([0-9]{0,14});", data)
    expected = list(pieces[0])
    for kind, digits, output in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        expected += [Marker(kind.decode(), int(digits or 0)), *output]
    damaged = any(OPENING in output for output in pieces[::3])
    for chunks in _splittings(data):
        assert _scan(chunks) == (None if damaged else expected)


def _receive(chunks):
    framing, events = Framing(NONCE), []
    try:
        for chunk in chunks:
            for event in framing.receive(chunk):
                events.append(event)
    except (IntegrityError, ConnectFailed) as error:
        return events, type(error)
    return events, None


def _record(kind, number, value=""):
    return OPENING + f"{kind}{number} {value}|{kind}{number} {value};".encode()


def any_frames(data):
    """Splitting changes neither the events nor the error, and no byte is made up."""
    # A record says its body twice, which mutation would seldom keep up, so <BODY> stands for one.
    data = re.sub(b"<([^<>]*)>", lambda body: OPENING + b"%s|%s;" % (body[1], body[1]), data)
    whole, *others = map(_receive, _splittings(data))
    assert others == [whole, whole]
    assert sum(len(event.data) for event in whole[0] if isinstance(event, Output)) <= len(data)


def frames_with_a_gap(data):
    """A session arrives as sent. With a gap, what arrives is a prefix, and then an error."""
    source, numbers = FuzzedDataProvider(data), itertools.count()
    sent, wire, held = [], b"", b""
    for _ in range(source.ConsumeIntInRange(1, 8)):
        output = _bytes(source)
        match source.PickValueInList(["stdout", "stderr", "interrupted"]):
            case "stdout":
                sent.append(Output("stdout", held + output))
                wire, held = wire + output + _record("O", next(numbers), len(held + output)), b""
            case "stderr":
                sent.append(Output("stderr", output))
                wire += _record("S", 0) + output + _record("E", next(numbers), len(output))
            case "interrupted":
                wire, held = wire + output + _record("P", next(numbers)), held + output
    sent += [Output("stdout", held), Exit(7)]
    wire += _record("O", next(numbers), len(held)) + _record("X", next(numbers), 7)
    assert _receive(_split(wire, source)) == (sent, None)

    start = source.ConsumeIntInRange(0, len(wire) - 1)
    end = source.ConsumeIntInRange(start + 1, len(wire))
    pongs = _record("P", next(numbers)) + _record("P", next(numbers))
    events, error = _receive([wire[:start], wire[end:], pongs])
    assert error is IntegrityError
    assert events == sent[: len(events)]


def any_target(data):
    """A target is parsed or refused in one line, and its password is never shown."""
    text = data.decode(errors="surrogateescape")
    with suppress(InvalidRequest):
        target = Target.parse(text)[0]
        assert target.path is None or target.path.startswith("/")
        assert target.port is None or 0 < target.port < 65536
        assert Target.model_validate_json(target.model_dump_json()).path == target.path
    for model in (SshOptions, DaytonaOptions):
        try:
            target, query = Target.parse(f"ssh://me:hunter2@{text}")
            shown = repr((target, parse_options(model, query, "ssh")))
        except InvalidRequest as error:
            shown = str(error)
        assert shown.isprintable()
        assert "hunter2" not in shown or "hunter2" in text or "%" in text


def written_target(data):
    """Any parts survive being percent-encoded into a target."""
    source = FuzzedDataProvider(data)
    parts = [_text(source).replace("\0", "") for _ in range(6)]
    user, password, host, path, name, value = parts
    port = source.ConsumeIntInRange(1, 65535)
    text = "x://{}:{}@{}:{port}/{}?{}={}".format(*(quote(it, safe="") for it in parts), port=port)
    target, query = Target.parse(text)
    assert (target.user or "", target.password.get_secret_value()) == (user, password)
    assert (target.host or "", target.port, target.path) == (host, port, f"/{path}")
    assert query == {name: value}


def _read(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        return read_trace(file.name)


def _write(texts):
    prompt, name, key, value, answer = texts
    call, events = ToolCall(id=key, name=name, arguments={key: [value]}), []
    usage = Usage(input_tokens=1, output_tokens=2)
    step = AgentStep(stop_reason="tool_calls", text=answer, tool_calls=(call,), usage=usage)
    with tempfile.NamedTemporaryFile() as file:
        with TraceWriter(file.name, prompt=prompt, model=name, on_event=events.append) as trace:
            trace.step(step, seconds=1)
            trace.tool_result(name, ToolResult(call_id=key, text=value))
            trace.retry(1, 2)
            trace.message(value)
            trace.end("completed", answer=answer)
        return events, Path(file.name).read_bytes()


def any_trace(data):
    """A file is read or refused, and what is read can be shown with no live control character."""
    try:
        events = _read(data)
    except InvalidRequest as error:
        shown = [str(error)]
    else:
        assert events[0].type == "start"
        shown = [describe(event, full=full) for event in events for full in (False, True)]
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", "".join(shown))
    "".join(shown).encode()


def altered_trace(data):
    """The same for a trace that is still JSON, with odd values in some of its places."""
    source, records = FuzzedDataProvider(data), list(map(json.loads, _TRACE.splitlines()))
    odd = [None, True, -1, 10**400, 1e999, float("nan"), [], {}, "\ud800", "\x1b[2J\x9b", "end"]
    odd += ["0001-01-01T00:00:00+23:59", {"usd": 1e999, "source": "\r"}]
    for _ in range(source.ConsumeIntInRange(1, 3)):
        holder, key = source.PickValueInList(list(_places(records)))
        holder[key] = copy.copy(source.PickValueInList([*odd, _text(source)]))
    any_trace("".join(json.dumps(record) + "\n" for record in records).encode())


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def written_trace(data):
    """What was written is read back, and a trace cut anywhere gives its whole records."""
    source = FuzzedDataProvider(data)
    events, written = _write([_text(source) for _ in range(5)])
    assert _read(written) == events
    cut = source.ConsumeIntInRange(written.index(b"\n"), len(written))
    assert _read(written[:cut]) == events[: written.count(b"\n", 0, cut + 1)]


_TRACE = re.sub(rb'"time": "[^"]*"', b'"time": "2026-01-01T00:00:00Z"', _write("abcde")[1])
_TRACE = re.sub(rb'"seconds": [0-9.e-]+', b'"seconds": 1.5', _TRACE)
_EXAMPLES = {
    **launcher_protocol.EXAMPLES,
    any_markers: [b"out" + OPENING + b"X12;" + OPENING + b"S;"],
    any_frames: [b"hi<P0 ><O1 2><S0 >!<E2 1><A3 ><X4 0>", b"<F0 it lacks dd>", b"<B0 >"],
    frames_with_a_gap: [bytes(range(256))],
    any_target: [b"ssh://u:p@[::1]:22/~/a%20b?lease=9", b"h?identity=a&identity=b&connect_to=h:1"],
    written_target: [bytes(range(256))],
    any_trace: [_TRACE],
    altered_trace: [bytes(range(256))],
    written_trace: [bytes(range(256))],
}
PROPERTIES = {check.__name__: (check, examples) for check, examples in _EXAMPLES.items()}
