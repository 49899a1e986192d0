"""A command that cannot be a target is refused, with the cause and the fix."""

import os
import select
import shlex

import pytest

import sandline
from sandline import ConnectFailed, InvalidRequest
from tests.support.containers import refusal
from tests.support.prefixes import target
from tests.support.programs import need, need_root


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("exec:", "needs a command, as in"),
        ("exec:?command=", "start with a program"),
        ("exec:?command=ssh 'hunter2", "close each quote"),
        ("exec:?command=TOKEN=hunter2 ssh host", "`env NAME=VALUE`"),
        ("exec://host?command=env", "host"),
    ],
)
async def test_a_malformed_target(text, advice):
    message = await refusal(InvalidRequest, text)
    assert advice in message
    assert "hunter2" not in message


@pytest.mark.parametrize("via", [None, "local"])
async def test_a_missing_program(via):
    message = await refusal(ConnectFailed, target("no-such-program", "--"), via=via)
    assert "'no-such-program'" in message
    assert "installed" in message


@pytest.mark.parametrize("script", ["exit 1", 'exec "$@" </dev/null'], ids=["fails", "no-stdin"])
async def test_a_command_that_ends_at_once(script, launcher):
    text = target("sh", "-c", f"echo sorry >&2; {script}", "-")
    message = await refusal(ConnectFailed, text, options={"launcher": launcher})
    assert "pass stdin on" in message
    assert "it said 'sorry'" in message


async def test_a_command_that_prompts(launcher):
    text = target("sh", "-c", "printf Password: >&2; cat >/dev/null")
    for timeout in (0.3, 3, 20):  # it must prompt first, even on a busy machine
        options = {"launcher": launcher, "connect_timeout": timeout}
        if "Password:" in (message := await refusal(ConnectFailed, text, options=options)):
            break
    assert "must not prompt" in message
    assert "Password:" in message


async def test_sudo_that_wants_a_password(accounts):
    message = await refusal(ConnectFailed, target(*accounts.sudo("guarded")))
    assert "a password is required" in message


async def test_a_command_that_adds_a_terminal():
    text = target(need("script"), "/dev/null", "-qc")
    assert "leave out -t" in await refusal(ConnectFailed, text)


@pytest.mark.slow
@pytest.mark.matrix
@pytest.mark.parametrize(
    ("flags", "advice"), [([], "pass stdin on"), (["-it"], "no -t"), (["-t"], "leave out -t")]
)
async def test_docker_exec_with_the_wrong_flags(docker, flags, advice):
    with docker.container() as name:
        assert advice in await refusal(ConnectFailed, target(*docker.command, "exec", *flags, name))


async def test_merged_output_suits_only_the_python_launcher():
    text = target("sh", "-c", 'exec "$@" 2>&1', "-")
    assert "merges stderr" in await refusal(ConnectFailed, text + "&launcher=sh")
    async with sandline.connect(text) as box:
        result = await box.run("echo out; echo err >&2")
    assert (result.stdout, result.stderr) == (b"out\n", b"err\n")


@pytest.mark.parametrize("flags", [["--pid"], ["--pid", "--fork"]], ids=shlex.join)
async def test_a_pid_namespace_that_is_only_half_entered(flags):
    need_root()
    message = await refusal(ConnectFailed, target(need("unshare"), *flags))
    assert "--fork --mount-proc" in message


@pytest.mark.parametrize(
    "words",
    [["--token", "hunter2"], ["--password=hunter2"], ["-e", "KEY=hunter2"], ["a://me:hunter2@b"]],
    ids=lambda words: words[0][:7],
)
async def test_a_secret_that_the_command_repeats_is_masked(words):
    message = await refusal(ConnectFailed, target("sh", "-c", 'echo "bad: $*" >&2', "-", *words))
    assert "bad: " in message
    assert "hunter2" not in message


@pytest.mark.slow
@pytest.mark.matrix
async def test_a_command_that_hangs_is_killed_with_its_children(tmp_path):
    os.mkfifo(held := tmp_path / "held")
    with open(os.open(held, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        text = target("sh", "-c", f"sleep 600 >{held} & wait") + "&connect_timeout=3"
        assert "in time" in await refusal(ConnectFailed, text)
        assert select.select([reader], [], [], 10)[0]  # at end-of-file
