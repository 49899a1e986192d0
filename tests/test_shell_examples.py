"""The docs' shell examples run as written, with stand-ins for their placeholders."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import containers, daytona, gemini, sshd
from tests.support.chat import OpenAI
from tests.support.plugins import install
from tests.support.programs import need, python_directories
from tests.test_docs import PAGES, ROOT, commands, examples

# Each page's commands, by how they begin. A line that is not listed fails the guard below.
RUN = {
    "README.md": ["sandline run", "sandline batch"],
    "docs/acp.md": ["sandline acp"],
    "docs/agents.md": ["export", "sandline agent", "sandline trace"],
    "docs/batch.md": ["sandline batch tasks.jsonl --on namespace: -j"],
    "docs/containers.md": ["sandline run", "sandline prune"],
    "docs/contract.md": ["sandline certify"],
    "docs/daytona.md": ["DAYTONA_API_KEY=... sandline certify"],
    "docs/outages.md": ["sandline run"],
    "docs/plugins.md": ["sandline run", "sandline certify"],
    "docs/ssh.md": ["sandline run"],
    "docs/serve.md": ["sandline serve", "ssh"],
    "plugins/acp/README.md": ["sandline acp"],
    "plugins/agent/README.md": ["sandline agent", "sandline trace", "sandline batch"],
    "plugins/container/README.md": ["sandline run"],
    "plugins/contract/README.md": ["sandline certify"],
    "plugins/daytona_pty/README.md": ["DAYTONA_API_KEY=... sandline run"],
    "plugins/namespace/README.md": ["sandline run"],
    "plugins/ssh/README.md": ["sandline run", "sandline serve"],
}
# Run in the sessions of Ray and Inspect.
ELSEWHERE = {
    "docs/batch.md": ["sandline batch tasks.jsonl --on namespace: --model openai:gpt-4o -j"],
    "docs/inspect.md": ["inspect eval task.py --sandbox sandline"],
    "plugins/inspect/README.md": ["inspect eval task.py --sandbox sandline:ssh:"],
}
SETUP = ("python3 -m venv", "pip install", "nox -s")


def listed(table, page):
    return [line for line in commands(page) if line.startswith(tuple(table.get(page, ())))]


def test_every_command_is_claimed_by_a_test():
    in_the_harbor_session = commands("docs/harbor.md")
    assert len(in_the_harbor_session) == 1
    for page in PAGES:
        claimed = listed(RUN, page) + listed(ELSEWHERE, page) + in_the_harbor_session
        assert all(line in claimed or line.startswith(SETUP) for line in commands(page)), page


def test_pip_and_nox_are_given_things_that_exist():
    for line in (line for page in PAGES for line in commands(page)):
        match shlex.split(line, comments=True):
            case ["nox", "-s", session, *_]:
                assert f"\ndef {session}(session" in (ROOT / "noxfile.py").read_text()
            case ["pip", "install", *words]:
                for word in set(words) - {"-q", "-e", "nox[uv]"}:
                    directory, _, extra = word.rstrip("]").partition("[")
                    project = (ROOT / directory / "pyproject.toml").read_text()
                    assert not extra or f"\n{extra} = [" in project


@pytest.mark.slow
@pytest.mark.parametrize("page", RUN)
def test_a_pages_commands_run(page, server, tmp_path, request):
    need("bwrap")
    lines, enter = listed(RUN, page), lambda manager: _enter(request, manager)
    text = "\n".join(lines)
    (work := server.directory / tmp_path.name).mkdir()
    work.chmod(0o777)
    agent = [sys.executable, str(ROOT / "tests/acp/sdk_agent.py")]
    mounts = {*python_directories(), str(ROOT / "tests/acp")}
    query = "&".join(f"mount={place}" for place in mounts)
    user = "root-dash" if sshd.IS_ROOT else "dash"
    google = enter(gemini.Endpoint(*[gemini.says("Done")] * 3))
    openai = enter(OpenAI(*[OpenAI.says("Done")] * 2))
    port = sshd.free_port()
    placeholders = {
        "ssh://me@host/srv/work?": server.target(user, path=work) + "&",
        "ssh://me@host/srv/work": shlex.quote(server.target(user, path=work)),
        "ssh://me@host": shlex.quote(server.target(user)),
        "namespace:/srv/work": shlex.quote(f"namespace:{work}?{query}"),
        "GEMINI_API_KEY=...": f"GEMINI_API_KEY={gemini.KEY}",
        "DAYTONA_API_KEY=...": f"DAYTONA_API_KEY={daytona.KEY}",
        "daytona://ID": "daytona://box",
        "http://localhost:8000/v1": openai.url,
        "--model openai:gpt-4o": f"--model 'openai:gpt-4o?base_url={openai.url}'",
        "gemini --acp": shlex.join(agent),
        "make test": "echo tested",
        "--host-key": f"--port {port} --host-key",
        "ssh -p 2222": f"ssh -F /dev/null -i .ssh/id_ed25519 -oUserKnownHostsFile=known -p {port}",
    }
    (tmp_path / ".ssh").mkdir()
    sshd.write_key(tmp_path / ".ssh/id_ed25519")
    (tmp_path / "task.txt").write_text("Say hello")
    tasks = examples(page if page == "README.md" else "docs/batch.md", "jsonl")
    (tmp_path / "tasks.jsonl").write_text(tasks[0])
    site, tools = tmp_path / "site", tmp_path / "bin"
    install(site, "nice", {"transports": "nice = nice"}, nice=examples("docs/plugins.md")[0])
    if "daytona:" in text:
        enter(daytona.stand_in())
    if "docker:" in text:
        podman = enter(containers.podman())
        enter(podman.container("--tmpfs=/srv/app:mode=777", name="web"))
        podman("tag", containers.IMAGE, "debian:12")
        (tmp_path / "Dockerfile").write_text("FROM debian:12\n")
        tools.mkdir()
        for name in ("docker", "podman"):
            (tools / name).write_text(f'#!/bin/sh\nexec {shlex.join(podman.command)} "$@"\n')
            (tools / name).chmod(0o755)
        # The SSH server has a PATH of its own, so there the engine is named.
        placeholders["docker:?build=."] = f"docker:?build=.&engine={tools}/docker"
    if "compose:" in text:
        service = {"image": containers.IMAGE, "command": "sleep 600", "network_mode": "none"}
        (file := work / "compose.yaml").write_text(json.dumps({"services": {"db": service}}))
        compose = ["env", f"DOCKER_HOST={enter(podman.api())}", need("docker-compose")]
        subprocess.run([*compose, f"--file={file}", "up", "--detach"], check=True)
        programs = f"engine={tools}/docker&compose={quote(shlex.join(compose))}"
        placeholders |= {"/srv/stack/compose.yaml": f"{file}&{programs}", "pg_isready": "true"}
    path = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | google.env | {"PATH": path, "HOME": str(tmp_path), "PYTHONPATH": str(site)}
    settings = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, "text": True}

    for line in lines:
        for placeholder, value in placeholders.items():
            line = line.replace(placeholder, value)
        if line.startswith("sandline serve"):
            command = ["sh", "-c", f"exec {line}"]
            serving = enter(subprocess.Popen(command, stdout=subprocess.PIPE, **settings))
            request.addfinalizer(serving.terminate)
            assert serving.stdout.readline().startswith("Listening on")
            (tmp_path / "known").write_text(serving.stdout.readline().partition(": ")[2])
            continue
        if certifies := "sandline certify" in line:
            line += " --only P1" if "--provider" in line else " --only test_S1_nothing_is_added"
        result = subprocess.run(line, shell=True, capture_output=True, **settings)
        # A part of the suite never certifies.
        assert result.returncode == (1 if certifies else 0), (line, result.stdout, result.stderr)
        if certifies:
            assert "--only ran a part of it" in result.stdout, result.stdout
            assert "failed" not in result.stdout.lower(), result.stdout
        if "echo tested" in line:
            assert result.stdout == "tested\n"


def _enter(request, manager):
    value = manager.__enter__()
    request.addfinalizer(lambda: manager.__exit__(None, None, None))
    return value
