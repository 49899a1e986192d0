"""The variables and signal settings that a command starts with."""

import signal

import pytest

import sandline
from tests.pressure.support import connect
from tests.support import sshd

SIGNAL_MASKS = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]


def masks(output):
    """The blocked and the ignored signals, less the real-time ones that libc keeps for itself."""
    return [int(mask, 16) & 0x7FFFFFFF for mask in output.split()[1::2]]


@pytest.mark.parametrize("name", ["sl_setsid", "sl_tag", "sl_id"])
async def test_a_variable_named_like_the_launchers_own(server, launcher, name):
    async with connect(server.target("dash"), launcher) as box:
        result = await box.run(["printenv", name], env={name: "/bin/true"})
    assert (result.returncode, result.stdout) == (0, b"/bin/true\n")


@pytest.mark.slow
async def test_a_containers_variable_that_no_shell_could_name(debian):
    odd = "it's ${a} \\n\n#b"
    async with debian("--env=app.mode=blue", f"--env=-odd name={odd}").connect() as box:
        result = await box.run(["printenv", "--", "app.mode", "-odd name"])
    assert (result.returncode, result.stdout.decode()) == (0, f"blue\n{odd}\n")


async def test_local_passes_on_no_blocked_signal():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        async with sandline.connect("local") as box:
            result = await box.run(SIGNAL_MASKS)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert masks(result.stdout) == [0, 0]


@pytest.mark.slow
async def test_a_server_under_nohup_passes_on_no_ignored_signal(launcher):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with sshd.dropbear() as server:
            async with connect(server.target("dash"), launcher) as box:
                assert (await box.run("kill -1 $$")).returncode == 129
                assert masks((await box.run(SIGNAL_MASKS)).stdout) == [0, 0]
                async with box.spawn("kill -1 $$", terminal=(80, 24)) as process:
                    assert await process.wait() == 129
    finally:
        signal.signal(signal.SIGHUP, before)
