"""What the Python launcher promises beyond the contract."""

import asyncio
import os
import re
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import sandline
from sandline_contract import FaultProxy
from tests.support.processes import is_alive, until
from tests.support.programs import need, need_root

# Each prints the pid of a daemon, once that has lost its parent and its session.
_DAEMON = "echo $({} setsid /bin/sh -c '{}; echo $$; exec /bin/sleep 300 >&-' &)"
HIDDEN = {
    "setsid": _DAEMON.format("", ":"),
    "no variables": _DAEMON.format("env -i", ":"),
    "no limit": _DAEMON.format("env -i prlimit --locks=unlimited", ":"),  # as after `su -`
    "no mark at all": _DAEMON.format(
        "env -i prlimit --locks=unlimited", "echo 999 >/proc/self/oom_score_adj"
    ),
}


@pytest.fixture
async def box():
    async with sandline.connect("local:?launcher=python") as opened:
        yield opened


async def launcher_of(box):
    return int((await box.run("echo $PPID")).stdout)


@pytest.mark.parametrize("way", HIDDEN)
async def test_a_daemon_ends_with_its_own_command_and_no_other(box, way):
    earlier = (await box.run(HIDDEN[way])).stdout
    async with box.spawn("cat"), box.spawn(f"{HIDDEN[way]}; sleep 300") as process:
        own = await process.stdout.readline()
        await box.run("true")  # whose exit must not claim the daemon
        await process.terminate()
        assert (is_alive(own), is_alive(earlier)) == (False, True)
    await box.end_processes()
    assert not is_alive(earlier)


@pytest.mark.parametrize("way", list(HIDDEN)[:-1])
async def test_daemons_of_concurrent_commands_are_told_apart(box, way):
    script = f"read go; {HIDDEN[way]}; sleep 300"
    async with box.spawn(script) as first, box.spawn(script) as second:
        for process in (first, second):
            await process.stdin.write("go\n")
        pids = [await process.stdout.readline() for process in (first, second)]
        await first.terminate()
        assert list(map(is_alive, pids)) == [False, True]


async def test_its_work_does_not_grow_with_the_machines_other_processes(box):
    statistics = Path(f"/proc/{await launcher_of(box)}/io")

    async def reads():
        before = int(re.search(r"syscr: (\d+)", statistics.read_text())[1])
        async with box.spawn(f"{HIDDEN['setsid']}; exec sleep 300") as process:
            await process.stdout.readline()
        await box.end_processes()
        return int(re.search(r"syscr: (\d+)", statistics.read_text())[1]) - before

    with ExitStack() as others:
        for _ in range(300):
            other = others.enter_context(subprocess.Popen(["sleep", "300"]))
            others.callback(other.kill)
        assert min([await reads() for _ in range(3)]) < 300


async def test_the_oom_killer_prefers_any_command_to_the_launcher(box):
    async with box.spawn("echo $$; exec sleep 300") as process:
        pids = (await launcher_of(box), int(await process.stdout.readline()))
        launcher, command = (int(Path(f"/proc/{pid}/oom_score").read_text()) for pid in pids)
    assert launcher < command


@pytest.mark.parametrize("way", ["KILL", "STOP"])
async def test_the_next_launcher_ends_what_a_killed_or_stopped_one_left(server, way):
    async with sandline.connect(server.target("dash"), options={"keepalive": 1}) as box:
        old = await launcher_of(box)
        pids = [old, *[(await box.run(script)).stdout for script in HIDDEN.values()]]
        async with box.spawn(f"{HIDDEN['no variables']}; exec env -i /bin/sleep 300") as process:
            pids.append(await process.stdout.readline())
            os.kill(old, signal.Signals[f"SIG{way}"])
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        assert await launcher_of(box) != old
        assert list(map(is_alive, pids)) == [False] * len(pids)


async def test_replacing_the_launcher_spares_what_keep_background_keeps():
    async with sandline.connect(keep_background=True) as box:
        kept = int((await box.run(HIDDEN["setsid"])).stdout)
        try:
            async with box.spawn("echo $$; exec sleep 300") as process:
                running = await process.stdout.readline()
                os.kill(await launcher_of(box), signal.SIGKILL)
                with pytest.raises(sandline.ConnectionLost):
                    await process.wait()
            await box.run("true")
            assert (is_alive(kept), is_alive(running)) == (True, False)
        finally:
            os.kill(kept, signal.SIGKILL)


async def test_stopping_the_launcher_past_a_deadline_gives_no_success(box):
    with pytest.raises(sandline.CommandTimeout):
        await box.run("sleep 0.1; kill -STOP $PPID; (sleep 1.6; kill -CONT $PPID) &", timeout=0.5)


async def test_the_same_launcher_serves_after_a_cut(server, proxy):
    async with sandline.connect(server.target("dash", port=proxy.port)) as box:
        first = await launcher_of(box)
        await box.run("sleep 300 &")  # without which it has no reason to stay
        for _ in range(2):
            async with box.spawn("echo $$; exec sleep 300") as process:
                pid = await process.stdout.readline()
                proxy.cut()
                with pytest.raises(sandline.ConnectionLost):
                    await process.wait()
            assert (await launcher_of(box), is_alive(pid)) == (first, False)
    await until(lambda: not is_alive(first))


async def test_another_user_cannot_take_the_launcher_over(server):
    need_root()
    async with sandline.connect(server.target("dash")) as box:
        tag = (await box.run("env | grep -o '^SANDLINE_[0-9a-f]*'")).stdout.split()[-1]
        with socket.socket(socket.AF_UNIX) as stranger:
            stranger.connect(b"\0" + tag)
            stranger.settimeout(1.5)  # less than it waits for its own user's message
            assert await asyncio.to_thread(stranger.recv, 1) == b""
        await box.run("true", check=True)


async def test_pkill_misses_it(tmp_path):
    need("bwrap")
    script = "pkill -9 'pytho[n]'; pkill -9 -f 'pytho[n]'; echo done"
    # With a workspace, the launcher is an ordinary process.
    async with sandline.connect(f"namespace:{tmp_path}") as box:
        assert await launcher_of(box) != 1
        assert (await box.run(script)).stdout == b"done\n"


async def test_an_idle_sandbox_costs_two_processes_and_under_20_mib(server):
    async with sandline.connect(server.target("dash")) as box:
        tag = (await box.run("env | grep -o '^SANDLINE_[0-9a-f]*'")).stdout.split()[-1]
        await asyncio.gather(*(box.run("head -c 3000000 /dev/zero") for _ in range(10)))
        await box.write_file("large", bytes(16 << 20))
        await box.run("rm large")
        found = await box.run(
            ["sh", "-c", 'grep -ls "$0=launcher" /proc/[0-9]*/environ', tag.decode()]
        )
        ours = [Path(path).with_name("status") for path in found.stdout.decode().split()]
        assert len(ours) == 2

        def kibibytes():
            return sum(int(re.search(r"VmRSS:\s+(\d+)", path.read_text())[1]) for path in ours)

        await until(lambda: kibibytes() < 20 << 10, 10)


async def test_a_command_waits_behind_little_of_an_upload_on_a_slow_link(server):
    with FaultProxy(server.port, rate=125_000) as proxy:
        async with sandline.connect(server.target("dash", port=proxy.port)) as box:
            directory = server.home("dash") / "slow"
            writing = asyncio.create_task(box.write_file("slow/file", bytes(8 << 20)))

            def arrived():
                return sum(path.stat().st_size for path in directory.glob(".sandline-*"))

            await until(lambda: arrived() > 200_000)
            before = arrived()
            assert (await box.run("echo hi")).stdout == b"hi\n"
            assert arrived() - before < 2 * 125_000
            writing.cancel()
            await asyncio.wait([writing])
    assert list(directory.iterdir()) == []


async def test_commands_keep_the_usual_limit_on_open_files_while_the_launcher_needs_more():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = len(os.listdir("/proc/self/fd")) + 40
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, limits[1]))
    try:
        async with sandline.connect() as box:
            calls = (box.run("ulimit -n; sleep 0.3; cat", input="x") for _ in range(soft))
            assert {result.stdout for result in await asyncio.gather(*calls)} == {b"%d\nx" % soft}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("terminal", [None, (80, 24)])
async def test_a_script_without_a_first_line_runs_in_sh(box, tmp_path, terminal):
    (tmp_path / "script").write_text("exit $1\n")
    (tmp_path / "script").chmod(0o755)
    async with box.spawn(
        ["script", "7"], env={"PATH": str(tmp_path)}, terminal=terminal
    ) as process:
        assert await process.wait() == 7


async def test_local_commands_get_the_environment_as_it_is_at_the_call(box, monkeypatch):
    monkeypatch.setenv("COMES_AND_GOES", "here")
    assert (await box.run('echo "${COMES_AND_GOES-gone}"')).stdout == b"here\n"
    monkeypatch.delenv("COMES_AND_GOES")
    assert (await box.run('echo "${COMES_AND_GOES-gone}"')).stdout == b"gone\n"
