import inspect
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sandline
from sandline import sync
from tests.support.processes import is_alive, until


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ["Sandbox", "Process", "Reader", "Writer"])
def test_it_has_every_async_call_with_the_same_arguments(name):
    original, twin = getattr(sandline, name), getattr(sync, name)
    extra = {"close", "call", "acall"} if name == "Sandbox" else set()
    assert public(twin) == public(original) | extra
    for member in public(original):
        if callable(getattr(original, member)):
            assert parameters(getattr(twin, member)) == parameters(getattr(original, member))
    assert parameters(sync.connect) == parameters(sandline.connect)


async def test_it_works_inside_a_running_loop():
    with sync.connect() as box, box.spawn("echo a; echo b; echo c >&2") as process:
        assert list(process.stdout.lines()) == [b"a\n", b"b\n"]
        assert b"".join(process.stderr) == b"c\n"


def test_threads_share_a_sandbox_and_a_sink_may_use_it(tmp_path):
    with sync.connect(directory=tmp_path) as box, ThreadPoolExecutor(8) as threads:
        echoes = threads.map(lambda n: box.run(["cat"], input=str(n)).stdout, range(32))
        assert list(map(int, echoes)) == list(range(32))
        with box.spawn("printf x") as process:
            assert process.stdout.forward(lambda chunk: box.write_file("copy", chunk)) == 1
    assert (tmp_path / "copy").read_text() == "x"


@pytest.mark.parametrize(
    "call",
    ["box.run(script)", "with box.spawn(script) as process: process.stdout.read()"],
    ids=["run", "spawn"],
)
async def test_ctrl_c_ends_the_remote_command_and_the_sandbox_goes_on(server, call):
    pid = server.home() / f"sync-{len(call)}"
    program = f"""
import sandline.sync
box = sandline.sync.connect({server.target()!r})
script = "trap '' TERM; sleep 300 & echo $! >{pid}; wait"
try:
    {call}
except KeyboardInterrupt:
    print(box.run("grep -s '^State:.[^Z]' /proc/$(cat {pid})/status || echo gone").stdout)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as script:
        await until(lambda: pid.exists() and pid.read_text())
        script.send_signal(signal.SIGINT)
        assert (script.stdout.read(), script.wait()) == (b"b'gone\\n'\n", 0)


def test_a_sandbox_left_open_closes_at_exit_but_not_at_a_forked_childs():
    program = """
import os, sys, sandline, sandline.sync
box = sandline.sync.connect()
pid = int(box.run("trap '' TERM; sleep 300 & echo $!").stdout)
if not os.fork():
    try:
        box.run("true")
    except sandline.SandboxClosed:
        sys.exit(sandline.sync.connect().run("exit 7").returncode)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
box.run(f"kill -0 {pid}", check=True)
print(pid)
"""
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", program]
    result = subprocess.run(command, capture_output=True, check=True)
    assert result.stderr == b""
    assert not is_alive(result.stdout)


def test_a_callback_can_neither_deadlock_nor_stop_the_loop(tmp_path):
    (tmp_path / "f").write_text("x")
    with sync.connect(directory=tmp_path) as box:
        with pytest.raises(sandline.InvalidRequest, match="progress callback"):
            box.upload(tmp_path / "f", "g", progress=lambda sent: box.run("true"))
        with pytest.raises(SystemExit):
            box.upload(tmp_path / "f", "g", progress=sys.exit)
        assert box.run("ls -A").stdout == b"f\n"


def test_errors_arrive_as_themselves():
    with pytest.raises(sandline.PluginError, match="did you mean 'local'"):
        sync.connect("locl")
    with sync.connect() as box:
        with pytest.raises(FileNotFoundError), box.spawn("true", cwd="/absent"):
            pass
        with pytest.raises(ZeroDivisionError), box.spawn("cat"):
            _ = 1 / 0
        with pytest.raises(sandline.CommandTimeout), box.spawn("cat", timeout=0.05) as process:
            assert process.stdout.read() == b""
    box.close()
    with pytest.raises(sandline.SandboxClosed):
        box.run("true")


async def test_one_sandbox_is_reached_through_another(server):
    with sync.connect() as outer, sync.connect(server.target(), via=outer) as inner:
        assert inner.run("pwd").stdout == os.fsencode(f"{server.home()}\n")
    async with sandline.connect() as elsewhere:
        with pytest.raises(sandline.InvalidRequest, match=r"sandline\.sync\.connect"):
            sync.connect(server.target(), via=elsewhere)


def test_ctrl_c_under_asyncio_run_ends_the_command_too():
    program = """
import asyncio, os, sandline.sync
async def main():
    with sandline.sync.connect() as box:
        box.run(f"kill -INT {os.getpid()}; sleep 300")
asyncio.run(main())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert result.stderr.endswith(b"KeyboardInterrupt\n")


@pytest.mark.parametrize(
    "ending",
    [
        "atexit.register(box.download, 'f', 'copy')",
        "def lines():\n with box.spawn('echo; cat') as p: yield from p.stdout.lines()\n"
        "next(half_read := lines()); box.download('f', 'copy')",
    ],
    ids=["a call at exit", "an open block"],
)
def test_python_exits_quietly(ending, tmp_path):
    (tmp_path / "f").write_text("x")
    program = f"import atexit, sandline.sync\nbox = sandline.sync.connect()\n{ending}"
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr, (tmp_path / "copy").exists()) == (0, b"", True)


def test_every_closer_waits_for_the_processes_to_end():
    box = sync.connect()
    pid = box.run("trap '' TERM; sleep 300 & echo $!").stdout
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda _: box.close() or is_alive(pid), "ab")) == [False, False]


def test_sinks_that_block_hold_up_nobody():
    everyone = threading.Barrier(40, timeout=120)

    def forward(_):
        with box.spawn("printf x") as process:
            return process.stdout.forward(lambda chunk: everyone.wait())

    with sync.connect() as box, ThreadPoolExecutor(40) as threads:
        assert sum(threads.map(forward, range(40))) == 40


def test_forward_refuses_an_async_sink_and_loses_nothing():
    async def sink(chunk): ...

    with sync.connect("local") as box, box.spawn("echo hi") as process:
        with pytest.raises(sandline.InvalidRequest, match="plain function"):
            process.stdout.forward(sink)
        assert process.stdout.read() == b"hi\n"
