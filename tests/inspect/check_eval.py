"""The real `inspect` command, with its mock model."""

import asyncio
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest
from inspect_ai.log import read_eval_log

from tests.support.processes import is_alive, until
from tests.support.programs import need
from tests.test_docs import examples

INSPECT = str(Path(sys.executable).with_name("inspect"))
EVAL = (INSPECT, "eval", "tasks.py")


class Project:
    """A user's directory with a task in it, and `work`, where the samples' directories go."""

    def __init__(self, directory, work):
        self.directory = directory
        self.work = work
        self.started = []
        shutil.copy(Path(__file__).with_name("tasks.py"), directory)

    async def start(self, *command, **variables):
        places = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), str(self.directory))
        # Whatever tries to leave this machine meets a closed port.
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:1")
        env = {"PATH": os.environ["PATH"], "INSPECT_DISPLAY": "plain", **places, **proxies}
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.directory,
            env=env | {name: str(value) for name, value in variables.items()},
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    async def run(self, *command, **variables):
        return await finish(await self.start(*command, **variables))

    def log(self):
        return read_eval_log(max((self.directory / "logs").glob("*.eval"), key=os.path.getmtime))

    def scores(self):
        log = self.log()
        assert log.status == "success", log.error
        return [sample.scores["includes"].value for sample in log.samples]

    def directories(self):
        return list(self.work.glob("sandline-*"))

    def processes(self):
        return "".join(path.read_text() for path in self.work.glob("pids-*")).split()


async def finish(process):
    async with asyncio.timeout(300):
        return (await process.communicate())[0].decode()


@pytest.fixture
async def project(tmp_path, server):
    (work := server.directory / tmp_path.name).mkdir()
    work.chmod(0o777)
    project = Project(tmp_path, work)
    yield project
    for process in project.started:
        if process.returncode is None:
            process.kill()
            await finish(process)


async def test_eight_samples_run_at_once_each_in_its_own_directory(project, server):
    meet = "touch ../here-$$; until set -- ../here-*; [ $# = 8 ]; do sleep 0.2; done"
    script = f"sleep 600 & echo $! >../pids-$$; {meet}; cat prepared"
    target = server.target(path=project.work)
    await project.run(*EVAL, "--max-samples=8", TARGET=target, SCRIPT=script, SAMPLES=8)
    assert project.scores() == ["C"] * 8
    assert project.directories() == []
    assert [is_alive(pid) for pid in project.processes()] == [False] * 8


@pytest.mark.parametrize("kind", ["ssh", "local"])
async def test_ctrl_c_leaves_no_process_and_no_directory(project, server, kind):
    script = """
        trap '' TERM; mkdir -p locked/in; chmod 0 locked/in locked
        here=$PWD; while :; do mkdir -p "$here/again"; sleep 0.05; done &
        writer=$!; setsid sleep 600 &
        echo $$ $writer $! >../pids-$$; wait
    """
    target = server.target(path=project.work) if kind == "ssh" else f"local:{project.work}"
    process = await project.start(*EVAL, TARGET=target, SCRIPT=script, SAMPLES=3)
    await until(lambda: len(project.processes()) == 9, limit=300)
    assert len(project.directories()) == 3
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    await finish(process)
    assert project.log().status == "cancelled"
    assert not any(map(is_alive, project.processes()))
    assert project.directories() == []


async def test_a_lost_link_fails_the_sample_and_a_retry_runs_it_again(project, server, proxy):
    script = "[ -e ../pids-1 ] || { echo $$ >../pids-1; sleep 600; }; cat prepared"
    target = server.target(port=proxy.port, path=project.work) + "&resume=0"
    settings = {"TARGET": target, "SCRIPT": script}
    process = await project.start(*EVAL, SAMPLES=1, **settings)
    await until(project.processes, limit=300)
    proxy.cut()
    await finish(process)
    [sample] = (failed := project.log()).samples
    assert "ConnectionLost" in sample.error.message
    assert not sample.scores
    assert sum(event.event == "model" for event in sample.events) == 1
    assert not any(map(is_alive, project.processes()))
    assert project.directories() == []

    settings["TARGET"] = "unused:"  # the log's own counts
    await project.run(INSPECT, "eval-retry", failed.location, SAMPLES=1, **settings)
    assert project.scores() == ["C"]


async def test_directories_are_kept_on_request_and_the_advice_removes_them(project, server):
    script = "sleep 600 & echo $! >../pids-$$; cat prepared"
    sandbox = f"--sandbox=sandline:{server.target(path=project.work)}"
    said = await project.run(
        *EVAL, sandbox, "--no-sandbox-cleanup", TARGET="unused:", SCRIPT=script, SAMPLES=2
    )
    assert project.scores() == ["C", "C"]
    assert [is_alive(pid) for pid in project.processes()] == [False, False]
    for number in (1, 2):
        kept = re.search(f"sample {number}: '(.*)'", said)[1]
        assert Path(kept, "given/name").read_text() == f"sample {number}"

    advice = shlex.split(re.search("To remove them: inspect (.*)", said)[1])
    await project.run(INSPECT, *advice)
    assert project.directories() == []


async def test_samples_on_one_machine_share_inspects_tools_but_not_their_server(project):
    # Inspect installs its tools in /var/tmp, which is not ours to litter.
    private = (need("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/var/tmp", "--die-with-parent")
    script = "echo $PPID >../pids-$$; touch ../ran-in-${PWD##*/}; cat prepared"
    target = f"local:{project.work}"
    await project.run(*private, *EVAL, TARGET=target, SCRIPT=script, SAMPLES=2, SESSION=1)
    assert project.scores() == ["C", "C"]
    assert [is_alive(pid) for pid in set(project.processes())] == [False, False]
    events = [event for sample in project.log().samples for event in sample.events]
    assert sum(event.event == "sandbox" and "tar xzf" in (event.cmd or "") for event in events) == 1
    names = [path.name.removeprefix("ran-in-") for path in project.work.glob("ran-in-*")]
    assert [list(Path("/tmp").glob(f"{name}*")) for name in names] == [[], []]
    assert project.directories() == []


async def test_the_example_in_the_docs_runs(project):
    need("bwrap")
    [example] = examples("docs/inspect.md")
    program = """
from inspect_ai import eval
from inspect_ai.model import get_model
from tasks import reply

secret = secret_word()
secret.dataset[0].input = "cat note.txt"
eval(secret, model=get_model("mockllm/model", custom_outputs=reply))
"""
    await project.run(sys.executable, "-c", example + program)
    assert project.scores() == ["C"]


async def test_the_command_in_the_docs_runs(project, docker):
    [line] = examples("docs/inspect.md", "sh")
    (project.directory / "tasks.py").rename(project.directory / "task.py")
    env = "RUN mkdir -p /usr/bin && ln -s /bin/busybox /usr/bin/env"  # for Inspect's setup script
    (project.directory / "Dockerfile").write_text(f"FROM {docker.image_with_bash()}\n{env}\n")
    settings = {"SCRIPT": "cat prepared", "SAMPLES": 1}
    await project.run(INSPECT, *line.split()[1:], **settings, **docker.variables)
    assert project.scores() == ["C"]


async def test_the_command_in_the_readme_runs(project, server):
    [line] = examples("plugins/inspect/README.md", "sh")
    line = line.replace("ssh://me@host/srv/evals", server.target(path=project.work))
    (project.directory / "tasks.py").rename(project.directory / "task.py")
    settings = {"TARGET": "local:/overridden", "SCRIPT": "cat prepared", "SAMPLES": 1}
    await project.run(INSPECT, *line.split()[1:], **settings)
    assert project.scores() == ["C"]
