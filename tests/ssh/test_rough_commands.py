"""Commands that disturb what the launcher shares with them."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress

import pytest

import sandline
from sandline_contract._proc import processes_with
from tests.support import sshd
from tests.support.plugins import SANDLINE
from tests.support.processes import is_alive, until


@pytest.fixture(params=["python", "sh"])
def launcher(request):
    return request.param


@pytest.fixture
async def box(server, launcher):
    options = {"keepalive": 1, "launcher": launcher}
    async with sandline.connect(server.target("dash"), options=options) as opened:
        yield opened


async def test_a_command_that_leaves_its_full_pipe_non_blocking(box, server, launcher):
    flag = server.home("dash") / f"full-{launcher}"
    # dd sets O_NONBLOCK on the pipe. It runs until, time after time, not a byte fits.
    script = f"""exec 3>&1; stuck=0
    while [ $stuck -lt 100 ]; do
        report=$(dd if=/dev/zero bs=4k oflag=nonblock 2>&1 >&3)
        case $report in *[!0-9]0+0" records out"*) stuck=$((stuck + 1)) ;; *) stuck=0 ;; esac
    done
    echo >{flag}"""
    async with box.spawn(script) as process:
        await until(flag.exists)
        assert set(await asyncio.wait_for(process.stdout.read(), 20)) == {0}


async def test_a_terminal_that_was_told_to_stop_its_output(box):
    async with box.spawn("stty -echo; echo up; read x; exit 3", terminal=(80, 24)) as process:
        await process.stdout.readline()
        await process.stdin.write(b"\x13\n")
        assert await asyncio.wait_for(process.wait(), 30) == 3


@pytest.mark.parametrize("launcher", ["sh"])
async def test_killing_the_supervisors_timer_loses_no_link(box):
    tag = (await box.run("env | grep -o '^SANDLINE_[0-9a-f]*'")).stdout.strip()

    def kill_timer():
        for pid in processes_with(tag + b"=timer", "environ"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                return True
        return False

    await until(kill_timer)
    assert (await box.run("sleep 6; echo alive")).stdout == b"alive\n"


async def test_a_command_that_exited_in_time_is_no_timeout_for_a_slow_reader(server):
    flag = server.home() / "exited"
    script = f"sleep 300 & head -c 4000000 /dev/zero; echo $! >{flag}"
    command = [SANDLINE, "run", "--on", server.target(), "--timeout=3", script]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as cli:
        await until(lambda: flag.exists() and flag.read_text())
        await asyncio.sleep(3.5)  # the timeout passing is the event
        assert is_alive(flag.read_text())
        assert (len(cli.stdout.read()), cli.wait()) == (4_000_000, 0)


async def test_a_shell_that_warns_as_it_starts_hides_no_file_error():
    with sshd.openssh("SetEnv LC_ALL=xx_XX.UTF-8", tools="bash") as server:
        async with sandline.connect(server.target() + "&launcher=sh") as box:
            with pytest.raises(IsADirectoryError):
                await box.read_file(".")


@pytest.mark.parametrize("tools", [None, "bash", "busybox"])
async def test_a_daemon_that_hides_in_every_usual_way_ends_with_its_own_command(tools):
    # The substitution ends once the daemon has let go of it and its parent has gone.
    daemon = "echo $(env -i setsid /bin/sh -c 'echo $$; exec /bin/sleep 300 >&-' &)"
    with sshd.openssh(tools=tools) as server:
        async with sandline.connect(server.target("dash") + "&launcher=sh") as box:
            spared = (await box.run(daemon)).stdout
            async with box.spawn(f"{daemon}; sleep 300") as process:
                ended = await process.stdout.readline()
            assert (is_alive(ended), is_alive(spared)) == (False, True)
        assert not is_alive(spared)


async def test_ending_stubborn_processes_spares_later_commands(server):
    async with sandline.connect(server.target("dash")) as box:
        stubborn = "(trap 'echo >termed' TERM; echo; while :; do sleep 0.05; done) & exec cat"
        async with box.spawn(stubborn) as process:
            await process.stdout.readline()
            ending = asyncio.create_task(box.end_processes())
            await until((server.home("dash") / "termed").exists)
            assert (await box.run("sleep 2.5; echo spared")).stdout == b"spared\n"
            await ending
