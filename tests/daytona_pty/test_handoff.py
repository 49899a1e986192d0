"""The hand-off and the far end of the framing, on real local terminals."""

import asyncio
import os
import shutil
import signal
from contextlib import asynccontextmanager

import pytest

import sandline
from sandline.plugin import LauncherOptions
from sandline_daytona_pty._framed_shell import run_on
from sandline_daytona_pty._local import open_terminal
from tests.support.daytona import write_profiles
from tests.support.programs import need

EVERY_BYTE = bytes(range(256))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    write_profiles(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("ZDOTDIR", raising=False)
    return tmp_path


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Put a script in the place of a tool. In it, $real is the tool."""
    (tmp_path / "bin").mkdir()

    def install(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\nreal={need(name)}\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return install


class Tapped:
    def __init__(self, terminal, alter=lambda data: data):
        self.read, self.typed = terminal.read, []
        self._terminal, self._alter = terminal, alter

    async def write(self, data):
        self.typed.append(data)
        await self._terminal.write(self._alter(data))


@asynccontextmanager
async def program(script, alter=lambda data: data):
    async with (
        open_terminal(["sh"], os.environ) as terminal,
        run_on(
            Tapped(terminal, alter), ["sh", "-c", script], LauncherOptions(), is_remote=False
        ) as shell,
    ):
        yield shell


async def read_all(source):
    data = b""
    while chunk := await source.read(1 << 20):
        data += chunk
    return data


@pytest.mark.parametrize("shell", ["bash", "zsh", "dash", "busybox"])
async def test_from_a_noisy_login_shell(shell, home):
    path = need(shell)
    if shell == "busybox":
        path = shutil.copy(path, home / "ash")
    async with sandline.connect("pty:", options={"login_shell": str(path)}) as box:
        script = "cat; echo $FROM_PROFILE >&2; grep SigIgn /proc/self/status >&2; exit 3"
        result = await box.run(script, input=EVERY_BYTE)
    assert (result.returncode, result.stdout) == (3, EVERY_BYTE)
    profile, _, ignored = result.stderr.split()
    assert (profile, int(ignored, 16) & 0x7FFFFFFF) == (b"yes", 0)


@pytest.mark.parametrize("profile", ["read -r eaten", "sleep 2.5"])
async def test_a_profile_may_eat_the_typed_line_or_outlast_its_repetition(profile, home):
    (home / ".profile").write_text(profile)
    async with sandline.connect("pty:?login_shell=dash") as box:
        assert (await box.run(["cat"], input=EVERY_BYTE)).stdout == EVERY_BYTE


@pytest.mark.parametrize("ending", ["exit", "read line; read line; exit"])
async def test_a_profile_that_fails_is_quoted(home, ending):
    (home / ".profile").write_text(f"echo account locked; {ending}")
    with pytest.raises(sandline.ConnectFailed, match="account locked"):
        async with sandline.connect("pty:?login_shell=dash"):
            pass


async def test_an_stty_without_raw_is_enough(fake):
    fake("stty", '[ "$1" != raw ] && exec $real "$@"')
    async with sandline.connect("pty:") as box:
        assert (await box.run(["cat"], input=EVERY_BYTE * 40)).stdout == EVERY_BYTE * 40


@pytest.mark.parametrize(
    "stty",
    [
        "exit 1",
        "exit 0",
        "$real -echo -isig",
        *(f'$real "$@" {mode}' for mode in ("echo", "icrnl", "igncr", "istrip", "opost", "ixon")),
    ],
)
async def test_an_inexact_terminal_is_refused_before_anything_long_is_sent(stty, fake):
    fake("stty", stty)
    async with open_terminal(["sh"], os.environ) as terminal:
        tapped = Tapped(terminal)
        with pytest.raises(sandline.ConnectFailed, match="cannot put the terminal in raw mode"):
            async with run_on(tapped, ["true"], LauncherOptions(), is_remote=False):
                pass
    assert max(map(len, tapped.typed)) < 600


async def test_pty_gives_the_callers_environment_and_leaves_no_file(home, monkeypatch):
    monkeypatch.setenv("MINE", "a 'b'\nc")
    monkeypatch.setenv("TMPDIR", str(home))
    monkeypatch.delenv("LC_ALL", raising=False)
    before = sorted(home.iterdir())
    async with sandline.connect("pty:") as box:
        result = await box.run('printf %s "$MINE${LC_ALL-}${FROM_PROFILE-}"; pwd -P >&2')
    assert (result.stdout, result.stderr) == (b"a 'b'\nc", f"{os.getcwd()}\n".encode())
    assert sorted(home.iterdir()) == before


async def test_the_framing_carries_both_streams_eof_and_the_status():
    async with program("cat; echo after >&2; exit 42") as shell:
        await shell.stdin.write(EVERY_BYTE)
        shell.close_stdin()
        assert await read_all(shell.stdout) == EVERY_BYTE
        assert await read_all(shell.stderr) == b"after\n"
        assert await shell.status.get() == 42


async def test_busy_streams_do_not_mix():
    script = "yes out | head -c 2000000 & yes err | head -c 2000000 >&2; wait"
    async with program(script) as shell:
        outputs = await asyncio.gather(read_all(shell.stdout), read_all(shell.stderr))
    assert (outputs[0] == b"out\n" * 500_000, outputs[1] == b"err\n" * 500_000) == (True, True)


async def test_input_with_a_gap_never_reaches_the_program(home):
    async with program('cat >"$HOME/got"', lambda data: data.replace(b"lost", b"")) as shell:
        await shell.stdin.write(b"before lost after")
        with pytest.raises(sandline.IntegrityError, match="input"):
            await shell.stdout.read(1)
    assert (home / "got").read_bytes() == b""


async def test_an_exported_tmout_does_not_end_a_quiet_command(home):
    (home / "sh").symlink_to(need("bash"))
    (home / ".profile").write_text("export TMOUT=1 PATH=$HOME:$PATH")
    async with sandline.connect("pty:?login_shell=dash") as box:
        assert (await box.run("sleep 2; echo awake")).stdout == b"awake\n"


async def test_term_to_the_terminals_leader_does_not_cut_the_link(home):
    async with (
        open_terminal(["sh", "-c", 'echo $$ >"$HOME/leader"; exec sh'], os.environ) as terminal,
        run_on(terminal, ["cat"], LauncherOptions(), is_remote=False) as shell,
    ):
        for _ in range(5):
            await shell.stdin.write(b"x")
            assert await shell.stdout.read(1) == b"x"
            os.kill(int((home / "leader").read_text()), signal.SIGTERM)
        shell.close_stdin()
        assert await shell.status.get() == 0
