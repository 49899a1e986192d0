"""The real sudo, as a prefix and for the option `sudo`."""

import subprocess
import sys

import pytest

import sandline
from sandline import CommandTimeout, ConnectFailed, Unsupported
from tests.support.prefixes import UIDS, target
from tests.support.programs import need

# The interpreter may live where only root can read, so the client alone keeps the right to read.
_CLIENT = """
import ctypes, sandline.cli._main
ctypes.CDLL(None).prctl(47, 4, 0, 0, 0)
sandline.cli._main.main()
"""


def run_as_me(accounts, *arguments):
    """Run Sandline's command line as an ordinary user."""
    ids = [f"--reuid={UIDS['me']}", f"--regid={UIDS['me']}", "--clear-groups"]
    keep = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    argv = [*accounts.enter, need("setpriv"), *ids, *keep, sys.executable, "-c", _CLIENT]
    return subprocess.run([*argv, *arguments], capture_output=True, text=True, timeout=60)


async def test_sudo_as_a_prefix_from_a_directory_that_the_user_cannot_enter(accounts, launcher):
    prefix = [*accounts.as_me, "env", "-C", "/run/private", "sudo", "-u", "ci"]
    async with sandline.connect(target(*prefix), options={"launcher": launcher}) as box:
        assert (await box.run("id -un")).stdout == b"ci\n"


async def test_sudo_behind_an_ordinary_users_via(accounts):
    async with sandline.connect(target("sudo", "-u", "ci"), via=target(*accounts.as_me)) as box:
        assert (await box.run("id -un")).stdout == b"ci\n"


async def test_the_option_sudo_runs_commands_and_files_as_another_user(accounts, launcher):
    options = {"launcher": launcher, "sudo": True}
    async with sandline.connect(target(*accounts.as_me), options=options) as box:
        assert (await box.run("id -un")).stdout == b"me\n"
        result = await box.run("id -un; echo $GIVEN", user="ci", env={"GIVEN": "kept"})
        assert result.stdout == b"ci\nkept\n"

        await box.write_file(path := f"/run/{launcher}", "text", user="ci")
        assert (await box.run(["stat", "-c%U", path])).stdout == b"ci\n"

        for timeout in (0.3, 3, 20):  # the daemon must start first, even on a busy machine
            with pytest.raises(CommandTimeout) as caught:
                await box.run("setsid sleep 600 & echo $!; wait", user="root", timeout=timeout)
            if caught.value.result.stdout:
                break
        daemon = int(caught.value.result.stdout)
        await box.run(f"! test -e /proc/{daemon}/exe", user="root", check=True)

        with pytest.raises(ConnectFailed, match=r"'guarded'.*a password is required"):
            await box.run("true", user="guarded")


async def test_without_the_option_sudo_is_only_suggested(accounts):
    async with sandline.connect(target(*accounts.as_me)) as box:
        with pytest.raises(Unsupported, match="sudo=true"):
            await box.run("true", user="ci")


@pytest.mark.slow
@pytest.mark.matrix
def test_an_ordinary_client_uses_sudo(accounts):
    result = run_as_me(accounts, "run", "--on", "exec:?command=sudo -u ci", "--", "id", "-un")
    assert (result.stdout, result.stderr) == ("ci\n", "")


@pytest.mark.slow
@pytest.mark.matrix
def test_an_ordinary_client_gives_up_on_a_command_that_it_cannot_kill(accounts):

    text = target("sudo", "flock", "/run/lock") + "&connect_timeout=0.5"
    hold = [*accounts.enter, "flock", "/run/lock", "sh", "-c", "echo held; read -r _"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        result = run_as_me(accounts, "run", "--on", text, "--", "true")
    assert "did not start a shell in time" in result.stderr
    assert "Traceback" not in result.stderr
