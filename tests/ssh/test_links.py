"""Pooling, leases and reconnection, beyond what the contract asks."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

import sandline
from tests.support import sshd
from tests.support.processes import is_alive, until


@pytest.fixture(params=["python", "sh"])
def target(request, server, proxy):
    return f"{server.target(port=proxy.port)}&launcher={request.param}"


@pytest.mark.parametrize("sessions", [1, 3])
async def test_connections_are_pooled_past_max_sessions(sessions):
    all_running = asyncio.Barrier(12)

    async def hold(box):
        async with box.spawn(["cat"]) as process:
            await all_running.wait()
            await process.stdin.close()
            return await process.wait()

    with sshd.openssh(f"MaxSessions {sessions}") as server:
        async with sandline.connect(server.target("dash") + "&launcher=sh") as box:
            assert await asyncio.gather(*(hold(box) for _ in range(12))) == [0] * 12


@pytest.mark.parametrize("terminal", [None, (80, 24)])
@pytest.mark.parametrize("transport", ["local", "ssh"])
async def test_a_signal_reaches_the_command(server, transport, terminal):
    script = "trap 'exit 5' USR1; echo up; while :; do sleep 0.05; done"
    async with (
        sandline.connect(server.target() if transport == "ssh" else "local") as box,
        box.spawn(script, terminal=terminal) as process,
    ):
        await process.stdout.readline()
        with pytest.raises(sandline.InvalidRequest, match="USR1"):
            await process.send_signal("USR3")
        await process.send_signal("SIGUSR1")
        assert await process.wait() == 5
        await process.send_signal("KILL")


async def test_commands_reuse_their_shells(target, proxy):
    async with sandline.connect(target) as box:
        parents = {(await box.run("echo $PPID; cat >&2", input=b"x")).stdout for _ in range(40)}
    assert len(parents) <= 10
    assert proxy.connections == 1


async def test_background_children_outlive_a_cut_and_still_end_at_closing(target, proxy):
    async with sandline.connect(target) as box:
        pid = (await box.run("env -i sleep 300 & echo $!")).stdout
        async with box.spawn("sleep 300") as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        await box.run("true")
        assert is_alive(pid)
    assert not is_alive(pid)


async def test_an_idle_sandbox_reconnects_unasked(target, proxy):
    async with sandline.connect(target, options={"keepalive": 1}):
        proxy.cut()
        await until(lambda: proxy.connections == 2)


async def test_the_next_call_tells_of_an_outage_that_ended_background_children(target, proxy):
    options = {"keepalive": 2, "lease": 6}
    async with sandline.connect(target, options=options) as box:
        with pytest.raises(sandline.ConnectionLost):  # which is about that one shell
            await box.run("kill -KILL $PPID; sleep 300")
        pid = (await box.run("sleep 300 & echo $!")).stdout
        before = proxy.connections
        proxy.cut()
        while is_alive(pid):
            time.sleep(0.02)  # a blocked loop cannot reconnect
        await until(lambda: proxy.connections > before)
        with pytest.raises(sandline.ConnectionLost, match="background"):
            await box.run("true")
        await box.run("true", check=True)


async def test_closing_with_the_link_down_says_so_and_the_far_side_cleans_up(target, proxy):
    options = {"keepalive": 0.5, "lease": 2}
    with pytest.raises(sandline.ConnectionLost, match="by itself"):  # noqa: PT012
        async with sandline.connect(target, options=options) as box:
            pid = (await box.run("sleep 300 & echo $!")).stdout
            proxy.refuse()
    await until(lambda: not is_alive(pid))


async def test_the_lease_ends_the_commands_of_a_client_that_has_frozen(target):
    program = """
import asyncio, sys, sandline
async def main():
    async with sandline.connect(sys.argv[1], options={"keepalive": 0.5, "lease": 2}) as box:
        async with box.spawn("echo $$; exec sleep 300") as process:
            print((await process.stdout.readline()).decode(), end="", flush=True)
            print(await asyncio.gather(process.wait(), return_exceptions=True))
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, target]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        pid = client.stdout.readline()
        client.send_signal(signal.SIGSTOP)
        try:
            await until(lambda: not is_alive(pid))
        finally:
            client.send_signal(signal.SIGCONT)
        assert b"ConnectionLost" in client.stdout.read()


async def test_a_command_that_kills_its_shell_has_no_invented_status(target):
    async with sandline.connect(target) as box:
        async with box.spawn("echo $$ $PPID; exec sleep 300") as process:
            pid, shell = (await process.stdout.readline()).split()
            os.kill(int(shell), signal.SIGKILL)
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        assert (await box.run("echo fine")).stdout == b"fine\n"
        await until(lambda: not is_alive(pid))


async def test_a_command_that_is_taken_for_its_worker_still_gets_its_term(server, proxy):
    """One that starts while the supervisor is scanning for workers is on that list."""
    inner = "trap ': >cleaned-up; exit' TERM; echo up; sleep 300 & wait"
    script = 'exec env "$(env | grep -o "^SANDLINE_[0-9a-f]*=")worker-0" sh -c "$inner"'
    async with sandline.connect(server.target(port=proxy.port) + "&launcher=sh") as box:
        async with box.spawn(script, env={"inner": inner}) as process:
            await process.stdout.readline()
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        await box.run("rm cleaned-up", check=True)
