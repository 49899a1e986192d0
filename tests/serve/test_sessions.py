"""Commands: terminals, signals, statuses, and clients or sandboxes that go away."""

import asyncio
import os

import asyncssh
import pytest

import sandline
from sandline_contract import FaultProxy
from tests.support.processes import is_alive, until
from tests.support.serve import run, serving


async def test_variables_reach_the_command(client):
    result = await client.run('printf %s "$A"', env={b"A": b"$x \xff\n"})
    assert (result.exit_status, result.stdout) == (0, b"$x \xff\n")


async def test_a_terminal_has_its_type_and_follows_its_size(client):
    script = 'trap "stty size; exit" WINCH; echo $TERM $(stty size); while :; do sleep 0.05; done'
    async with client.create_process(script, term_type="vt100", term_size=(100, 30)) as process:
        assert await process.stdout.readline() == b"vt100 30 100\r\n"
        process.change_terminal_size(120, 50)
        assert await process.stdout.read() == b"50 120\r\n"


async def test_ctrl_c_interrupts_a_command_on_a_terminal(client):
    async with client.create_process("echo up; exec sleep 300", term_type="xterm") as process:
        await process.stdout.readline()
        process.stdin.write(b"\x03")
        assert (await process.wait()).exit_status == 130


async def test_the_end_of_input_types_nothing_on_a_terminal(client):
    script = "stty raw -echo min 0 time 3; echo up; cat"
    async with client.create_process(script, term_type="xterm") as process:
        await process.stdout.readline()
        process.stdin.write_eof()
        assert await process.stdout.read() == b""


@pytest.mark.parametrize("terminal", [None, "xterm"])
async def test_signals_arrive_and_an_unknown_one_is_ignored(client, terminal):
    script = "trap 'echo caught' USR1; echo up; while :; do sleep 0.05; done 2>/dev/null"
    async with client.create_process(script, term_type=terminal) as process:
        await process.stdout.readline()
        process.send_signal("NOSUCH")
        process.send_signal("USR1")
        assert (await process.stdout.readline()).strip() == b"caught"
        process.kill()
        assert (await process.wait()).exit_status == 137


async def test_the_status_follows_the_last_byte(client):
    class Counter(asyncssh.SSHClientSession):
        received = 0

        def data_received(self, data, datatype):
            self.received += len(data)

        def exit_status_received(self, status):
            self.at_status = self.received

    command = "head -c 50000 /dev/zero"
    channel, counter = await client.create_session(Counter, command, window=1000)
    await channel.wait_closed()
    assert counter.at_status == 50000


async def test_a_client_that_does_not_read_slows_the_command(client, work):
    async with client.create_process("echo; head -c 30000000 /dev/zero; touch done") as process:
        await process.stdout.readline()
        # Three times as much by the same way, which is time enough to have finished.
        await client.run("head -c 90000000 /dev/zero", stdout=asyncssh.DEVNULL)
        assert not (work / "done").exists()


@pytest.mark.parametrize(
    "script",
    [
        "trap '' TERM; echo $$; cat >f && touch done",
        "(trap '' TERM; sh -c 'echo $PPID'; cat >f && touch done); :",
    ],
    ids=["command", "child"],
)
@pytest.mark.parametrize(
    "leave",
    [
        "abort",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("close", "close the channel")),
    ],
)
async def test_a_lost_client_is_not_the_end_of_the_input(client, work, script, leave):
    process = await client.create_process(script)
    pid = await process.stdout.readline()
    process.stdin.write(b"half")
    await until(lambda: (work / "f").exists() and (work / "f").read_bytes() == b"half")
    {"abort": client.abort, "close": client.close, "close the channel": process.close}[leave]()
    await until(lambda: not is_alive(pid))
    assert os.listdir(work) == ["f"]


async def test_closing_a_channel_that_is_full_of_unread_input_ends_its_command(client):
    process = await client.create_process("echo $$; exec sleep 300")
    pid = await process.stdout.readline()
    process.stdin.write(bytes(16 << 20))
    for _ in range(5):  # round trips, in which the window fills
        await client.run("true")
    assert process.channel.get_write_buffer_size() > 8 << 20
    process.channel.abort()
    await until(lambda: not is_alive(pid), 20)


async def test_a_silent_client_is_dropped_with_its_commands(box, keys):
    async with serving(box, keys, keepalive=0.5) as served:
        with FaultProxy(served.port) as proxy:
            async with served.connect(port=proxy.port) as client:
                process = await client.create_process("sleep 300 & echo $!; wait")
                pid = await process.stdout.readline()
                proxy.silence()
                await until(lambda: not is_alive(pid), 30)


async def test_a_finished_commands_background_child_outlives_its_client(served):
    async with served.connect() as client:
        pid = int((await client.run("sleep 300 & echo $!")).stdout)
    async with served.connect() as client:
        assert (await client.run(f"kill {pid}")).exit_status == 0


async def test_leaving_serve_ends_commands_with_no_status_and_keeps_the_sandbox(box, keys):
    async with serving(box, keys) as served:
        client = await served.connect()
        process = await client.create_process("echo $$; exec sleep 300")
        pid = await process.stdout.readline()
    assert not is_alive(pid)
    await client.wait_closed()
    assert process.returncode is None
    assert (await box.run("echo open")).stdout == b"open\n"
    with pytest.raises(ConnectionRefusedError):
        await served.connect()


async def test_a_sandbox_that_is_lost_gives_no_status(served, tmp_path):
    with FaultProxy(served.port) as proxy:
        async with (
            sandline.connect(served.target(proxy.port)) as remote,
            serving(remote, tmp_path / "outer") as outer,
            outer.connect() as client,
        ):
            process = await client.create_process("echo up; sleep 300")
            await process.stdout.readline()
            proxy.cut()
            result = await process.wait()
            assert result.returncode is None
            assert result.stderr.startswith(b"sandline: the connection was lost")
            assert (await client.run("echo back")).stdout == b"back\n"


async def test_a_command_that_cannot_start_says_why(served):
    result = await run(served.ssh("true", flags=["-oSetEnv=IFS=x"]))
    assert result.returncode == 255
    assert result.stderr.startswith(b"sandline: the shell reserves the variable IFS")


async def test_sessions_are_limited_over_all_clients(box, keys):
    async with (
        serving(box, keys, max_sessions=2) as served,
        served.connect() as first,
        served.connect() as second,
    ):
        asked = [client.create_process("cat") for client in (first, second) * 3]
        answers = await asyncio.gather(*asked, return_exceptions=True)
        refused = [answer for answer in answers if isinstance(answer, asyncssh.ChannelOpenError)]
        assert len(refused) == 4
        assert "all 2 sessions are in use" in refused[0].reason
        for process in set(answers) - set(refused):
            process.stdin.write_eof()
            await process.wait()
        assert (await first.run("true")).exit_status == 0


async def test_a_session_that_has_ended_makes_room_at_once(box, keys):
    async with serving(box, keys, max_sessions=1) as served, served.connect() as client:
        for _ in range(20):
            assert (await client.run("true")).exit_status == 0


async def test_other_subsystems_sockets_and_agents_are_refused(client, tmp_path):
    with pytest.raises(asyncssh.ChannelOpenError):
        await client.create_process(subsystem="netconf")
    async with await asyncio.start_unix_server(lambda *_: None, tmp_path / "s"):
        with pytest.raises(asyncssh.ChannelOpenError):
            await client.open_unix_connection(str(tmp_path / "s"))
    channel = (await client.create_process("cat")).channel
    assert not await channel._make_request(b"auth-agent-req@openssh.com")
