"""What the kernel promises beyond the contract, shown on `local`."""

import asyncio
import base64
import os
import pickle
import signal
import subprocess
import sys

import pytest
from pydantic import Field, TypeAdapter

import sandline
from sandline.plugin import Value
from tests.support.processes import is_alive, until


@pytest.fixture
async def box(tmp_path):
    async with sandline.connect(f"local:{tmp_path}") as opened:
        yield opened


def test_bytes_in_json_are_standard_base64():
    """Python's own decoder silently drops the characters of the URL-safe alphabet."""
    result = sandline.CommandResult(returncode=0, stdout=b"\xfb\xff\xfe", stderr=b"")
    assert base64.b64decode(result.model_dump(mode="json")["stdout"]) == result.stdout
    assert sandline.CommandResult.model_validate_json(result.model_dump_json()) == result


def test_a_conversation_keeps_its_roles_through_json():
    messages = [
        sandline.SystemMessage(text="a"),
        sandline.UserMessage(text="a"),
        sandline.AgentStep(stop_reason="done", text="a"),
        sandline.ToolResult(call_id="1", text="a"),
    ]
    adapter = TypeAdapter(list[sandline.Message])
    assert adapter.validate_json(adapter.dump_json(messages)) == messages
    assert adapter.validate_python([{"text": "a"}]) == [sandline.UserMessage(text="a")]


def test_a_plugins_value_may_have_aliases():
    class Aliased(Value):
        size: int = Field(validation_alias="length")

    assert Aliased(length=1).size == 1


async def test_a_sink_may_be_a_plain_function(box):
    chunks = []
    async with box.spawn(["echo", "hi"]) as process:
        assert await process.stdout.forward(chunks.append) == 3
    assert b"".join(chunks) == b"hi\n"


async def test_values_survive_json_and_errors_survive_pickling(box):
    with pytest.raises(sandline.CommandFailed, match=r"exited with 2.*why") as failed:
        await box.run(r"printf '\377\0'; echo why >&2; exit 2", check=True)
    for value in (failed.value.result, await box.write_file("f", "x")):
        assert type(value).model_validate_json(value.model_dump_json()) == value
    assert pickle.loads(pickle.dumps(failed.value)).result.stdout == b"\xff\0"
    with pytest.raises(FileNotFoundError) as missing:
        await box.read_file("absent")
    assert pickle.loads(pickle.dumps(missing.value)).filename == "absent"


def test_only_file_errors_are_oserrors():
    errors = [getattr(sandline, name) for name in sandline.__all__]
    errors = [e for e in errors if isinstance(e, type) and issubclass(e, BaseException)]
    assert all(issubclass(error, sandline.SandlineError) for error in errors)
    assert [error for error in errors if issubclass(error, OSError)] == [sandline.FileError]


@pytest.mark.parametrize(
    ("command", "settings", "advice"),
    [
        ([], {}, "no program"),
        (b"ls", {}, "not bytes"),
        (["ls", 1], {}, "argument 1 must be a str"),
        ("ls", {"timeout": 0}, "positive"),
        ("ls", {"timeout": float("nan")}, "positive"),
        ("ls", {"overflow": "cut"}, "truncate"),
        ("ls", {"max_output": -1}, "bytes"),
        ("ls", {"input": 5}, "bytes or str"),
        ("ls", {"input": "\ud800"}, "surrogate"),
        ("ls", {"env": {"A": 1}}, "variable A must be a str"),
        ("ls", {"env": ["A=1"]}, "mapping"),
        ("ls", {"env": {"SHLVL": "1"}}, "reserves the variable SHLVL; leave it out"),
        ("ls", {"cwd": ""}, "empty"),
    ],
)
async def test_bad_arguments_are_explained(box, command, settings, advice):
    with pytest.raises(sandline.InvalidRequest, match=advice):
        await box.run(command, **settings)


async def test_the_environment_is_the_callers_at_the_time(box, monkeypatch):
    monkeypatch.setenv("LATE", "set")
    assert (await box.run("echo $LATE")).stdout == b"set\n"


async def test_the_targets_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "w").mkdir()
    async with sandline.connect("local:/~/w") as box:
        await box.write_file("-f", "x")
    assert (tmp_path / "w/-f").read_text() == "x"
    with pytest.raises(sandline.ConnectFailed, match=r"absent.*create it"):
        async with sandline.connect("local:/~/absent"):
            pass


async def test_a_missing_tool_is_named_at_connect_time(tmp_path, monkeypatch):
    for tool in ("env", "sh", "cat", "grep"):
        (tmp_path / tool).symlink_to(f"/bin/{tool}")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(sandline.ConnectFailed, match=r"lacks these tools: chmod .* sha256sum"):
        async with sandline.connect("local:?launcher=sh"):
            pass


async def test_a_cancelled_readline_loses_nothing(box):
    async with box.spawn("printf half; echo >&2; read x; echo ' and rest'") as process:
        await process.stderr.readline()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.stdout.readline(), 0.01)
        await process.stdin.write("\n")
        assert [line async for line in process.stdout.lines()] == [b"half and rest\n"]


async def test_after_spawn_the_status_is_known_and_unread_output_raises(box):
    async with box.spawn("echo unread; echo >&2; sleep 300") as process:
        await process.stderr.readline()
    assert process.returncode == await process.wait() == 143
    with pytest.raises(sandline.StreamConsumed):
        await process.stdout.read()
    with pytest.raises(sandline.StdinClosed):
        await process.stdin.write(b"x")


async def test_terminate_after_exit_ends_what_was_left_behind(box):
    async with box.spawn("env -i sleep 300 & echo $!") as process:
        pid = await process.stdout.read()
        assert is_alive(pid)
        await process.terminate()
        assert not is_alive(pid)


async def test_a_script_without_a_shebang_runs_as_a_shell_would_run_it(box):
    await box.run("echo 'echo $1' >script; chmod +x script")
    assert (await box.run(["./script", "word"])).stdout == b"word\n"


async def test_signals_that_the_caller_ignores_are_not_inherited(box):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert (await box.run("kill -HUP $$")).returncode == 129
    finally:
        signal.signal(signal.SIGHUP, previous)


async def test_exits_are_seen_without_pidfd(box, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open")
    assert (await box.run("echo out; exit 3")).returncode == 3


async def test_a_killed_client_leaves_nothing_running():
    program = """
import asyncio, sandline
async def main():
    async with sandline.connect("local") as box:
        print((await box.run("sleep 300 & echo $!")).stdout.decode(), end="")
        async with box.spawn("echo $$; exec sleep 300") as process:
            print((await process.stdout.readline()).decode(), end="", flush=True)
            await process.wait()
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as client:
        pids = [client.stdout.readline() for _ in range(2)]
        assert all(map(is_alive, pids))
        client.kill()
    await until(lambda: not any(map(is_alive, pids)))


def test_under_nohup_commands_get_default_signals_and_we_keep_ignoring_ours():
    program = """
import os, signal, sandline.sync
os.register_at_fork(before=lambda: print("a full fork"))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
with sandline.sync.connect() as box:
    print(box.run("kill -HUP $$").returncode)
print(int(open("/proc/self/status").read().split("SigIgn:")[1].split()[0], 16) & 1)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"129\n1\n"


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_the_schema_names_the_base64_that_values_hold(mode):
    for model, field in ((sandline.CommandResult, "stdout"), (sandline.Image, "data")):
        assert model.model_json_schema(mode=mode)["properties"][field]["format"] == "base64"
    result = sandline.CommandResult(returncode=0, stdout=b"\xff\xfe", stderr=b"")
    assert result.model_dump(mode="json")["stdout"] == "//4="
