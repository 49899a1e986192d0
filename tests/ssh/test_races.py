"""Rare orders of events, forced."""

import asyncio
import gc
import os
import signal
from contextlib import suppress
from pathlib import Path

import asyncssh
import pytest

import sandline
from sandline._builtin.launchers.sh.supervisor import Supervisor
from sandline._builtin.launchers.sh.worker import Worker
from sandline_contract import FaultProxy
from sandline_contract._proc import processes_with
from tests.support import sshd
from tests.support.processes import bystander, children, is_alive, state, until

SH = {"launcher": "sh"}
each_launcher = pytest.mark.parametrize(
    "options", [{"launcher": "python"}, SH], ids=["python", "sh"]
)


async def _supervisor_of(box):
    """The oldest process with the supervisor's tag, since its helpers have that too."""
    tag = (await box.run("env | grep -o '^SANDLINE_[0-9a-f]*='")).stdout.split()[-1][:-1].decode()
    family = {}
    for pid in processes_with(f"{tag}=supervisor\0".encode(), "environ"):
        with suppress(OSError):
            family[pid] = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    return next(pid for pid, parent in family.items() if parent not in family)


async def test_a_command_that_starts_as_the_link_is_lost_sees_no_end_of_input(server):
    ended = server.home("dash") / "ended"
    async with sandline.connect(server.target("dash"), options=SH) as box:
        supervisor = await _supervisor_of(box)
        os.kill(supervisor, signal.SIGSTOP)
        Path(f"/proc/{supervisor}/fd/9").write_text("lost\n")  # it hears this before "began"
        async with box.spawn("echo $$; read line; : >ended") as process:
            pid = await process.stdout.readline()
            os.kill(supervisor, signal.SIGCONT)
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        await until(lambda: not is_alive(pid))
    assert not ended.exists()


async def test_a_lost_supervisor_spares_the_process_that_got_its_helpers_id(server, proxy):
    async with sandline.connect(server.target("root-dash", port=proxy.port), options=SH) as box:
        await box.run("sleep 300 &")  # for which the supervisor outlives the link
        supervisor = await _supervisor_of(box)
        listener = children(supervisor)[0]
        async with box.spawn("sleep 300") as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        async with bystander(listener):
            await box.run("true", check=True)
            await until(lambda: not is_alive(supervisor))


async def test_the_status_survives_a_full_pipe_under_busybox():
    """There, a child's exit interrupts a write that is waiting."""
    with sshd.openssh(tools="busybox") as server:
        async with (
            asyncio.timeout(120),
            sandline.connect(server.target("dash"), options=SH) as box,
            box.spawn("echo $$ $PPID; read go; exec head -c 65536 /dev/zero") as process,
        ):
            pid, worker = (await process.stdout.readline()).decode().split()
            # Its children are the keeper, the two relays, the feeder and the command.
            relay, feeder = children(worker)[1::2]
            os.kill(relay, signal.SIGSTOP)
            await until(lambda: state(relay) == "T")
            await process.stdin.write(b"go\n")
            await until(lambda: not os.path.exists(f"/proc/{pid}") and state(worker) == "S")
            await process.stdin.close()
            await until(lambda: not is_alive(feeder))
            os.kill(relay, signal.SIGCONT)
            assert await process.stdout.read() == bytes(65536)
            assert await process.wait() == 0


@each_launcher
async def test_a_cut_during_a_cancelled_clean_up_leaves_no_stray_error(
    server, proxy, caplog, options
):
    async def leave(box):
        async with box.spawn(["sleep", "300"]):
            proxy.silence()
            asyncio.current_task().cancel()  # arrives while the block is being left
            asyncio.get_running_loop().call_soon(proxy.cut)

    async with sandline.connect(server.target("dash", port=proxy.port), options=options) as box:
        await asyncio.wait([asyncio.create_task(leave(box))])
    del box
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_supervisor_gives_signs_of_life_while_it_is_busy(server, monkeypatch):
    """On a crowded machine, closing can outlast four keepalives."""
    records, take = [], Supervisor._handle
    monkeypatch.setattr(
        Supervisor, "_handle", lambda self, it: (records.append(it), take(self, it))
    )
    options = SH | {"keepalive": 3600, "lease": 7200}
    async with sandline.connect(server.target("dash"), options=options) as box:
        await box.run("sleep 300 &")
    assert "tick" in records


@each_launcher
async def test_a_cut_while_a_command_is_being_ended_is_not_the_end_of_its_input(
    server, proxy, options
):
    script = "sleep 300 & trap '' TERM; echo $$ $!; cat && : >saw-the-end"
    async with sandline.connect(server.target("dash", port=proxy.port), options=options) as box:
        async with box.spawn(script) as process:
            stubborn, meek = (await process.stdout.readline()).split()
            ending = asyncio.create_task(process.terminate())
            await until(lambda: not is_alive(meek))
            proxy.cut()
            await asyncio.gather(ending, process.wait(), return_exceptions=True)
        await until(lambda: not is_alive(stubborn))
    assert not (server.home("dash") / "saw-the-end").exists()


async def test_a_crowded_server_is_tried_for_as_long_as_connect_timeout_allows(server, monkeypatch):
    """Past MaxStartups, sshd hangs up on newcomers."""
    refusals, connect = iter(range(12)), asyncssh.connect

    def crowded(*arguments, **settings):
        if next(refusals, None) is None:
            return connect(*arguments, **settings)
        raise asyncssh.ConnectionLost("Connection lost")

    monkeypatch.setattr(asyncssh, "connect", crowded)
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    async with sandline.connect(server.target("dash"), options={"connect_timeout": 300}) as box:
        await box.run("true", check=True)


async def test_the_next_call_reconnects_though_the_supervisor_hears_of_a_cut_last(
    server, proxy, monkeypatch
):
    listen, send = Supervisor._listen, Supervisor._send

    async def listen_late(self, *arguments):
        try:
            await listen(self, *arguments)
        except Exception:
            for _ in range(100):
                await asyncio.sleep(0)
            raise

    async def send_unhindered(self, shell):
        with suppress(BrokenPipeError):
            await send(self, shell)

    monkeypatch.setattr(Supervisor, "_listen", listen_late)
    monkeypatch.setattr(Supervisor, "_send", send_unhindered)
    async with sandline.connect(server.target("dash", port=proxy.port), options=SH) as box:
        async with box.spawn(["cat"]) as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        assert (await box.run("echo again")).stdout == b"again\n"


@each_launcher
async def test_end_processes_ends_commands_that_still_wait_for_a_shell(server, options):
    with FaultProxy(server.port, round_trip=0.1) as far:
        async with sandline.connect(server.target("dash", port=far.port), options=options) as box:
            calls = [asyncio.create_task(box.run(["sleep", "300"])) for _ in range(20)]
            await asyncio.sleep(0)  # lets each call begin
            await box.end_processes()
            results = await asyncio.wait_for(asyncio.gather(*calls), 30)
    assert {result.returncode for result in results} == {143}


async def test_an_old_supervisor_can_end_no_worker_of_the_new_link(server, proxy, monkeypatch):
    """It knows workers only by their tag, and a call would be blamed for such a death."""
    early, run = [], Worker.run

    def note(self, terminal):
        early.append(not self._supervisor.remote.settled)
        return run(self, terminal)

    async with sandline.connect(server.target("dash", port=proxy.port), options=SH) as box:
        async with box.spawn(["sleep", "300"]) as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        monkeypatch.setattr(Worker, "run", note)
        await box.run("true", check=True)
    assert set(early) == {False}
