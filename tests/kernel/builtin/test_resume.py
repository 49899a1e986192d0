"""What `resume` promises beyond the contract."""

import asyncio
import logging
import os
import re
import signal
from pathlib import Path

import asyncssh
import pytest

import sandline
from sandline._builtin.launchers.python import bootstrap
from sandline._builtin.launchers.python.channel import Channel
from sandline._builtin.launchers.python.remote import protocol
from tests.support import daytona, sshd
from tests.support.containers import refusal
from tests.support.processes import is_alive, until
from tests.support.programs import need


@pytest.fixture
def target(server, proxy):
    return server.target("dash", port=proxy.port) + "&keepalive=0.5&resume=60"


async def pid_of(box, variable="$PPID"):
    return int((await box.run(f"echo {variable}")).stdout)


async def test_the_caller_sees_only_a_log_line(target, proxy, caplog):
    async with sandline.connect(target) as box:
        child = (await box.run("sleep 300 & echo $!")).stdout
        proxy.cut()
        assert (await box.run("echo hi")).stdout == b"hi\n"
        assert is_alive(child)
    assert not is_alive(child)
    [warning] = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert "the connection is back" in warning.getMessage()


async def test_a_quiet_command_survives_any_number_of_cuts(target, proxy):
    async with sandline.connect(target) as box, box.spawn("read line; exit 4") as process:
        for _ in range(8):
            proxy.cut()
            await box.run("true")
        await process.stdin.write("\n")
        assert await process.wait() == 4


async def test_output_during_an_outage_is_slowed_and_not_cut(target, proxy):
    size = 100 << 20
    async with sandline.connect(target) as box:
        status = Path(f"/proc/{await pid_of(box)}/status")
        async with box.spawn(f"head -c {size} /dev/zero") as process:
            proxy.cut_for(1)
            assert await process.stdout.forward(lambda chunk: None) == size
        assert int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) < 50 << 10


@pytest.mark.parametrize("is_idle", [False, True])
async def test_a_restart_is_named_and_the_next_call_works(target, is_idle):
    async with sandline.connect(target) as box:
        launcher, child = await pid_of(box), (await box.run("sleep 300 & echo $!")).stdout
        if is_idle:
            os.kill(launcher, signal.SIGKILL)
            await until(lambda: not is_alive(child))
        with pytest.raises(sandline.ConnectionLost, match="restarted") as caught:
            await box.run("true" if is_idle else "kill -9 $PPID; exec sleep 300")
        assert "longer" not in str(caught.value)
        assert (await box.run("echo next")).stdout == b"next\n"


async def test_after_a_longer_outage_the_sandbox_ends_the_commands_by_itself(target, proxy):
    async with (
        sandline.connect(target, options={"resume": 0.5, "keepalive": 0.1}) as box,
        box.spawn("echo $$; exec sleep 300") as process,
    ):
        pid = await process.stdout.readline()
        proxy.refuse()
        with pytest.raises(sandline.ConnectionLost, match="longer than resume") as caught:
            await process.wait()
        assert "restarted" not in str(caught.value)
        await until(lambda: not is_alive(pid))


async def test_a_link_that_comes_back_cannot_disturb_its_successor(server, proxy, target):
    async with sandline.connect(target) as box, box.spawn(["cat"]) as process:
        # This holds back the old connection's bytes, and those of attempts that time out.
        proxy.stall(5)
        await process.stdin.write("once\n")
        assert await process.stdout.readline() == b"once\n"
        assert proxy.connections > 2
        await process.stdin.close()
        assert await process.stdout.read() == b""


async def test_a_late_attempt_to_resume_is_turned_away(target, proxy, monkeypatch):
    sent, make = [], bootstrap.payload
    monkeypatch.setattr(bootstrap, "payload", lambda it: sent.append(it) or make(it))
    async with sandline.connect(target) as box, box.spawn(["cat"]) as process:
        for _ in range(2):
            proxy.cut()
            await box.run("true")
        settings = box._connection._settings
        async with box.spawn(bootstrap.launcher_argv(settings)) as late:
            await late.stdin.write(make(sent[-2]))
            assert await late.stdout.read() == b""
        await process.stdin.write("still mine\n")
        assert await process.stdout.readline() == b"still mine\n"
    assert proxy.connections == 3


@pytest.mark.parametrize("size", [50, 1500, 2500, 12_000])
async def test_a_cut_while_connecting_is_only_a_delay(target, proxy, size):
    proxy.cut_after(size)
    async with sandline.connect(target) as box:
        assert box.launcher == "python"
    assert proxy.connections == 2


async def test_a_cut_just_after_the_login_is_only_a_delay(target, monkeypatch):
    create = asyncssh.SSHClientConnection.create_session

    def close_first(connection, *arguments, **settings):
        monkeypatch.undo()
        connection.abort()
        return create(connection, *arguments, **settings)

    monkeypatch.setattr(asyncssh.SSHClientConnection, "create_session", close_first)
    async with sandline.connect(target) as box:
        await box.run("true", check=True)


async def test_a_lost_reply_to_closing_is_no_error(target, proxy, monkeypatch):
    send = Channel.send

    def send_and_lose_the_reply(self, kind, *rest):
        send(self, kind, *rest)
        if kind == protocol.CLOSE and proxy.connections == 1:
            self.endpoint.receive = lambda *_: lose(self.endpoint)

    def lose(endpoint):
        del endpoint.receive
        raise protocol.Damaged

    async with sandline.connect(target) as box:
        child = (await box.run("sleep 300 & echo $!")).stdout
        monkeypatch.setattr(Channel, "send", send_and_lose_the_reply)
    assert (is_alive(child), proxy.connections) == (False, 2)


async def test_a_command_never_arrives_without_its_timeout(target, monkeypatch):
    kinds, send = [], Channel.send
    monkeypatch.setattr(Channel, "send", lambda *it: kinds.append(it[1]) or send(*it))
    async with sandline.connect(target) as box:
        with pytest.raises(sandline.CommandTimeout):
            await box.run("sleep 300", timeout=0.1)
    assert protocol.TIMEOUT not in kinds  # a cut could part such a frame from its command


async def test_a_link_that_never_lasts_long_enough_counts_as_down(target, proxy, monkeypatch):
    make = bootstrap.payload
    async with sandline.connect(target, options={"resume": 1}) as box:
        with monkeypatch.context() as patch:
            patch.setattr(bootstrap, "payload", lambda it: proxy.cut_after(150_000) or make(it))
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost, match="longer"):
                await asyncio.wait_for(box.run(["true", *["x" * 100_000] * 4]), 30)
        proxy.cut()


async def test_a_wrong_address_fails_at_once(server):
    target = server.target(port=sshd.free_port()) + "&resume=3600"
    assert "cannot reach" in await refusal(sandline.ConnectFailed, target)


async def test_the_sh_launcher_says_what_it_lacks(target):
    assert "launcher=sh" in await refusal(sandline.Unsupported, target + "&launcher=sh")
    with sshd.openssh(tools="busybox") as server:
        message = await refusal(sandline.Unsupported, server.target("dash") + "&resume=5")
        assert "Python 3.8" in message
        async with sandline.connect(server.target("dash"), prefer_resume=5) as box:
            assert {"resume", "jobs"}.isdisjoint(box.capabilities)
            with pytest.raises(sandline.Unsupported, match="Python"):
                await box.start("true")


@pytest.mark.parametrize("more", ["", "&resume=0"])
async def test_a_preference_yields_to_the_targets_own_option(server, proxy, more):
    async with (
        sandline.connect(server.target("dash", port=proxy.port) + more, prefer_resume=60) as box,
        box.spawn("read line") as process,
    ):
        proxy.cut()
        await process.stdin.write("\n")
        [outcome] = await asyncio.gather(process.wait(), return_exceptions=True)
    assert isinstance(outcome, sandline.ConnectionLost if more else int)


@pytest.mark.parametrize("where", ["target", "via"])
async def test_a_namespace_resumes_with_the_sandbox_that_it_is_in(server, proxy, where):
    need("bwrap")
    via = (
        server.target("dash", port=proxy.port) + "&keepalive=0.2" + "&resume=60" * (where == "via")
    )
    target = "namespace:?keepalive=0.2" + "&resume=60" * (where == "target")
    async with sandline.connect(target, via=via) as box, box.spawn(["cat"]) as process:
        proxy.cut_for(1.5)
        await process.stdin.write("through\n")
        assert await process.stdout.readline() == b"through\n"


async def test_a_sandbox_on_our_network_cannot_take_the_launcher_over():
    need("bwrap")
    program = """
import socket, sys
stranger = socket.socket(socket.AF_UNIX)
stranger.connect("\\0" + sys.argv[1])
stranger.settimeout(1.5)  # less than it waits for a trusted peer's message
print(stranger.recv(1))
"""
    async with sandline.connect() as box, sandline.connect("namespace:?network") as inside:
        tag = box._connection._settings.tag
        assert (await inside.run(["python3", "-c", program, tag])).stdout == b"b''\n"


@pytest.mark.slow
async def test_a_stopped_container_is_not_waited_for(docker):
    with docker.debian_container() as name:
        async with (
            sandline.connect(docker.target(name) + "&resume=3600") as box,
            box.spawn("sleep 300") as process,
        ):
            await asyncio.to_thread(docker, "kill", name)
            with pytest.raises(sandline.ConnectionLost, match="stopped"):
                await process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("api", ["v0", "v2"])
async def test_a_stopped_daytona_sandbox_is_not_waited_for(api):
    with daytona.stand_in() as service, service.link() as link:
        async with (
            sandline.connect(service.target(api) + "&resume=3600") as box,
            box.spawn("sleep 300") as process,
        ):
            service.control("stop", name="box")
            link.cut()
            with pytest.raises(sandline.ConnectionLost, match="stopped"):
                await process.wait()


@pytest.mark.parametrize("launcher", ["python", "sh"])
async def test_each_lost_call_has_its_own_output(server, proxy, launcher):
    async with sandline.connect(
        server.target("dash", port=proxy.port) + f"&launcher={launcher}"
    ) as box:
        flags = [server.home("dash") / f"printed-{launcher}-{word}" for word in "ab"]
        script = "head -c 20000000 /dev/zero | tr '\\0' {}; : >{}; exec sleep 300"
        settings = {"max_output": 4, "overflow": "truncate"}
        calls = [box.run(script.format(f.name[-1], f), **settings) for f in flags]
        running = asyncio.gather(*calls, return_exceptions=True)
        await until(lambda: all(flag.exists() for flag in flags))
        proxy.cut()
        errors = await running
    assert [error.stdout for error in errors] == [b"aaaa", b"bbbb"]
    assert all(error.stdout_dropped for error in errors)
