"""A file far larger than memory, given by mistake, is refused by name."""

import os
import resource
import subprocess
import sys

import pytest

from sandline import InvalidRequest
from sandline_agent import TraceWriter, read_trace

MODEL = ["--model", "openai:m?base_url=http://127.0.0.1:1"]
SSH = "ssh://127.0.0.1:1?config=/dev/null&known_hosts=/dev/null"


def write_huge(path, start=b""):
    """3 GiB with no newline, which takes no room on the disk."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, 3 << 30)
    return path


def run_in_1_gib(directory, *argv, **more):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    settings = {"cwd": directory, "capture_output": True, "text": True, "preexec_fn": limit}
    return subprocess.run([sys.executable, *argv], **settings, **more)


def refusal(directory, *arguments, **more):
    program = "from sandline.cli._main import main; main()"
    result = run_in_1_gib(directory, "-c", program, *arguments, **more)
    assert result.returncode == 125, result.stderr[-500:]
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "start", "arguments"),
    [
        ("huge", b"", ["trace", "huge"]),
        ("huge", '{"type": "start", "prompt": "😀'.encode(), ["trace", "huge"]),
        ("huge", b"", ["batch", *MODEL, "--on=local", "huge"]),
        (
            "tasks.results/results.jsonl",
            b'{"version": ',
            ["batch", *MODEL, "--on=local", "tasks.jsonl"],
        ),
    ],
)
def test_an_endless_line(tmp_path, name, start, arguments):
    write_huge(tmp_path / name, start)
    (tmp_path / "tasks.jsonl").write_text('{"id": "a", "prompt": "Work"}')
    assert f"{name}: line 1 is over 256 MiB" in refusal(tmp_path, *arguments)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["trace"], "line 1 has no start record"),
        (["batch", *MODEL], "1,000 or more lines are wrong"),
    ],
)
def test_endless_lines_of_something_else(tmp_path, command, words):
    with subprocess.Popen(["yes", "a,b,c"], stdout=subprocess.PIPE) as source:
        assert words in refusal(tmp_path, *command, "/dev/stdin", stdin=source.stdout)


def test_an_endless_prompt(tmp_path):
    with write_huge(tmp_path / "huge").open() as stdin:
        message = refusal(tmp_path, "agent", *MODEL, "--on=local", "-", stdin=stdin)
    assert "stdin is over 256 MiB" in message


@pytest.mark.parametrize("option", ["config", "known_hosts", "identity"])
def test_an_ssh_file(tmp_path, option):
    target = (
        SSH.replace(f"{option}=/dev/null", "keepalive=5")
        + f"&{option}={write_huge(tmp_path / 'huge')}"
    )
    assert "huge' is over 64 MiB" in refusal(tmp_path, "run", "--on", target, "--", "true")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Dockerfile", ".dockerignore", "compose.yaml"])
def test_a_container_file(tmp_path, docker, name):
    (tmp_path / "Dockerfile").write_text("FROM scratch")
    write_huge(tmp_path / name)
    where = ["--on", docker.new("build=.")]
    if name == "compose.yaml":
        where = ["--on", docker.project(f"file={name}"), "--via=local"]
    assert f"{name}' is over 64 MiB" in refusal(tmp_path, "run", *where, "--", "true")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_limit_on_a_line_is_exact_and_can_be_changed(tmp_path, monkeypatch, encoding):
    path, prompt = tmp_path / "trace", "é😀" * 500_000
    with TraceWriter(path, prompt=prompt, model="m"):
        pass
    size = path.read_bytes().index(b"\n")
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    monkeypatch.setenv("SANDLINE_MAX_LINE", str(size))
    assert read_trace(path)[0].prompt == prompt
    for value, words in [(size - 1, "line 1 is over .* SANDLINE_MAX_LINE"), ("lots", "such as 1G")]:
        monkeypatch.setenv("SANDLINE_MAX_LINE", str(value))
        with pytest.raises(InvalidRequest, match=words):
            read_trace(path)
