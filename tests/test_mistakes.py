"""A new user's mistakes each end in a message that names the cause and the fix."""

import ast
import asyncio
import logging
import os
import re
import shlex
import socket
import sys
import tomllib
from pathlib import Path

import pytest

import sandline
import sandline.sync
from sandline._core import discovery
from sandline.cli._main import main
from sandline_agent import run_agent

# Python's own words serve where the fix is to drop what they name.
IN_PYTHON = {
    "connect('local').run('ls')": "no 'run' until it is entered; write `async with sandline.conn",
    "await connect('local')": "is not awaited; write `async with sandline.connect(",
    "with connect('local'): pass": "write `async with sandline.connect(...) as box:`",
    "await box.spawn('ls')": "is not awaited; write `async with box.spawn(",
    "open_model('openai:m').step([])": "write `async with sandline.open_model(",
    "await sync_box": "need no `await` or `async`",
    "async with sync_box: pass": "need no `await` or `async`",
    "sync_box.spawn('ls').wait()": "write `with box.spawn(",
    "await box.run('ls', shell=True)": "unexpected keyword argument 'shell'",
    "await box.run('ls', capture_output=True)": "unexpected keyword argument 'capture_output'",
    "await box.run(['ls -l'], check=True)": "pass one string, or one item for each word",
    "await box.run(['sleep', 1])": "argument 1 must be a str, not int",
    "async with box.spawn('ls') as p: list(p.stdout)": "`async for line in stream.lines()`",
    "async with box.spawn('ls') as p: p.kill()": "no 'kill'; use terminate()",
    "async with box.spawn('ls') as p: p.communicate()": "no 'communicate'; use box.run(",
    "with sync_box.spawn('ls') as p: p.poll()": "no 'poll'; use returncode",
    "await box.write_file(b'data', 'a.txt')": "the path must be a str, not bytes",
    "await box.read_file('~/notes')": "only a shell expands; write it in full",
    "async with connect('me@host'): pass": "ssh://user@host:port/dir",
    "async with connect('me@host:dir'): pass": "ssh://user@host:port/dir",
    "async with connect('host.example'): pass": "write a host as ssh://host.example",
    "async with connect('local:/no/such'): pass": "cannot enter /no/such; create it",
    "async with open_model('gpt-4o'): pass": "is written PROVIDER:NAME",
    "async with open_model('openai:gpt-4o'): pass": "no API key; set OPENAI_API_KEY",
    "async with open_model('openai:m?temprature=0'): pass": "did you mean 'temperature'?",
    "async with open_model(SERVED) as m: await m.step([{'role': 'user'}])": "is a dict; pass a",
    "UserMessage('hi')": "takes its fields by name, as in UserMessage(text=...)",
    "ToolSpec(name='f', input_schema={})": "no field 'input_schema'; its fields are name, desc",
    "(await box.run('true')).exit_code": "no 'exit_code'; use returncode",
    "await box.exec('ls')": "no 'exec'; use run(",
    "await box.close()": "no 'close'; use its `async with` block",
    "sync_box.exec('ls')": "no 'exec'; use run(",
    "async with box.spawn('cat') as p: await p.stdin.drain()": "no 'drain'; use write() alone",
    "await box.upload(sys.executable, '.')": "Is a directory; end the path with the file's name",
    "await box.download(sys.executable, '.')": "Is a directory; end the path with the file's name",
    "await box.upload('a', 'b', progress=asyncio.sleep)": "progress is a plain function",
    "async with connect('namespace:', via=sync_box): pass": "via is a target, or the box of",
    "await run_agent('hi', model=SERVED, sandbox=box, prices={'input': 1})": "Prices(input=",
    "await run_agent('hi', model=SERVED, sandbox=box, responder=True)": "responder is a model",
    "await run_agent('hi', model=None, sandbox=box)": "model is a name such as",
    "await run_agent('hi', model=SERVED, sandbox=box, on_event=asyncio.sleep)": "a plain function",
    "await run_agent('hi', model=SERVED, sandbox=box, env={'N': 1})": "N must be a str, not int",
    "await run_agent('hi', model=SERVED, sandbox=box, cwd='absent')": "No such file or directory",
    "normalize_step({}, 'openai')": "the provider's name comes first",
    "await run_agent([{}], model=SERVED, sandbox=box)": "the prompt is a str, not list",
    "await run_agent('hi', model=SERVED, sandbox=connect())": "`async with sandline.connect(",
    "await run_agent('hi', model=SERVED, sandbox=sync_box)": "`async with sandline.connect(",
}
BATCH = "--on local --model openai:gpt-4o"
ON_THE_COMMAND_LINE = {
    "run --on me@host ls": "ssh://user@host:port/dir",
    "run local ls": "is a target, not a command; write --on local",
    "shell ssh://me@host": "is a target, not a command; write --on ssh:",
    "run touch made --on namespace:": "put --on before the command",
    "put a b directory": "copy one source at a time",
    "trace tasks.jsonl": "no start record; name a file that --trace wrote",
    "exec ls": "no command is named 'exec'; choose from",
    "put tasks.jsonl me@host:dir": "name the sandbox with --on",
    "get ssh://me@host/file .": "name the sandbox with --on",
    "agent --model openai:gpt-4o hi": "Missing option '--on'",
    "agent --on local --model openai:gpt-4o hi": "no API key; set OPENAI_API_KEY",
    "agent --on local --model openai:gpt-4o Fix the tests": "in quotes",
    "batch tasks.jsonl --model openai:gpt-4o": "or come from --on",
    f"batch misnamed.jsonl {BATCH}": "no field 'task'; did you mean 'prompt'?",
    f"batch array.json {BATCH}": "with no array around them",
}


@pytest.fixture(autouse=True)
def _no_keys_and_no_requests(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("OPENAI_"):
            monkeypatch.delenv(name)
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.chdir(tmp_path)
    yield
    assert not attempts


@pytest.fixture(scope="module")
def sync_box():
    with sandline.sync.connect("local") as box:
        yield box


@pytest.mark.parametrize("code", IN_PYTHON)
async def test_in_python(code, sync_box):
    names = {name: getattr(sandline, name) for name in sandline.__all__}
    names |= {"asyncio": asyncio, "sys": sys}
    names |= {"run_agent": run_agent, "SERVED": "openai:m?base_url=http://127.0.0.1:1/v1"}
    program = compile(f"{code}\nawait box.run('true')", "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    async with sandline.connect("local") as box:
        with pytest.raises((sandline.SandlineError, TypeError, AttributeError)) as caught:
            await eval(program, names | {"box": box, "sync_box": sync_box})
    assert IN_PYTHON[code] in str(caught.value)


@pytest.mark.parametrize("line", ON_THE_COMMAND_LINE)
def test_on_the_command_line(line, monkeypatch, capfd):
    Path("tasks.jsonl").write_text('{"id": "a", "prompt": "Go"}\n')
    Path("misnamed.jsonl").write_text('{"id": "a", "task": "Go"}\n')
    Path("array.json").write_text('[\n{"id": "a", "prompt": "Go"}\n]\n')
    monkeypatch.setattr(sys, "argv", ["sandline", *shlex.split(line)])
    monkeypatch.setattr(logging.getLogger("sandline"), "handlers", [])
    with pytest.raises(SystemExit, match="125"):
        main()
    (message,) = capfd.readouterr().err.splitlines()
    assert ON_THE_COMMAND_LINE[line] in message


def test_words_after_two_dashes_are_the_commands_own(monkeypatch, capfd):
    monkeypatch.setattr(sys, "argv", ["sandline", "run", "--", "echo", "--on", "local"])
    monkeypatch.setattr(logging.getLogger("sandline"), "handlers", [])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capfd.readouterr().out == "--on local\n"


def test_sync_was_not_imported(monkeypatch):
    monkeypatch.delattr(sandline, "sync")
    with pytest.raises(AttributeError, match=r"`import sandline\.sync`"):
        sandline.sync.connect()


async def test_a_plugin_was_not_installed(monkeypatch):
    monkeypatch.setattr(discovery, "installed", lambda kind: [])
    monkeypatch.setattr(discovery, "_known", lambda kind: [])
    monkeypatch.setattr(discovery, "load", discovery.load.__wrapped__)
    with pytest.raises(sandline.PluginError, match="not installed; install the sandline-ssh"):
        async with sandline.connect("ssh:"):
            pass


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind, names in discovery._DISTRIBUTIONS.items() for name in names],
)
def test_a_missing_plugin_names_its_directory(monkeypatch, kind, name):
    monkeypatch.setattr(discovery, "installed", lambda kind: [])
    monkeypatch.setattr(discovery, "_known", lambda kind: [])
    with pytest.raises(sandline.PluginError) as caught:
        discovery.load.__wrapped__(kind, name)
    directories = str(caught.value).partition("`pip install ")[2].removesuffix("`").split()
    files = [Path(__file__).parents[1] / each / "pyproject.toml" for each in directories]
    projects = [tomllib.loads(file.read_text())["project"] for file in files]
    needed = re.findall(r"sandline-[a-z-]+", str([each["dependencies"] for each in projects]))
    assert {each["name"] for each in projects} == {discovery._DISTRIBUTIONS[kind][name], *needed}


@pytest.mark.parametrize(
    ("target", "fix"),
    [
        ("docker:debian:12", "?image=NAME"),
        ("docker://debian:12", "?image=NAME"),
        ("docker://debian:latest", "?image=NAME"),
        ("exec:env", "?command=PREFIX"),
    ],
)
async def test_an_option_was_written_as_an_address(monkeypatch, tmp_path, target, fix):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/missing")
    with pytest.raises(sandline.InvalidRequest) as caught:
        async with sandline.connect(target):
            pass
    assert fix in str(caught.value)
