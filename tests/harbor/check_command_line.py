"""The real `harbor trial start`, with the oracle agent."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harbor.models.trial.result import TrialResult

from tests.harbor.trials import ENVIRONMENT, LATE_WRITER, NAMESPACE, outcome, write_task
from tests.test_docs import commands

ROOT = Path(__file__).parents[2]


def harbor(directory, *words):
    """Run a trial, and return its result and its directory."""
    before = set(directory.glob("trials/*"))
    program = Path(sys.executable).with_name("harbor")
    env = os.environ | {"HOME": str(directory), "PYTHONPATH": str(ROOT)}
    subprocess.run([program, *words], cwd=directory, env=env, check=True)
    (trial,) = set(directory.glob("trials/*")) - before
    return TrialResult.model_validate_json((trial / "result.json").read_text()), trial


def oracle(directory, target, *flags, environment=ENVIRONMENT):
    words = ["trial", "start", "-p", "task", "-a", "oracle", "--env", environment]
    return harbor(directory, *words, "--environment-kwarg", f"target={target}", *flags)


def test_the_oracle_scores_1_in_a_namespace(tmp_path):
    write_task(tmp_path, solve="echo 42 >answer; echo solved; echo kept >/logs/artifacts/note")
    result, trial = oracle(tmp_path, NAMESPACE)
    assert outcome(result) == (1.0, None)
    assert (trial / "agent/oracle.txt").read_text() == "solved\n"
    assert (trial / "artifacts/logs/artifacts/note").read_text() == "kept\n"


def test_the_oracle_scores_1_in_a_container(tmp_path, container):
    write_task(tmp_path)
    assert outcome(oracle(tmp_path, container)[0]) == (1.0, None)


@pytest.mark.parametrize(
    ("environment", "reward"), [(ENVIRONMENT, 0.0), ("tests.harbor.trials:Careless", 1.0)]
)
def test_a_timeout_before_the_last_write_scores_0_unless_left_running(
    tmp_path, environment, reward
):
    write_task(tmp_path, solve=LATE_WRITER)
    for seconds in ("2", "10", "60"):  # on a busy machine, time can be up before the agent begins
        result, trial = oracle(
            tmp_path, NAMESPACE, "--agent-timeout", seconds, environment=environment
        )
        if (trial / "verifier/ready").exists():
            break
    else:
        pytest.fail("the agent never began")
    assert outcome(result) == (reward, "AgentTimeoutError")


def test_the_example_in_the_docs_runs(tmp_path, docker, monkeypatch):
    for name, value in docker.variables.items():
        monkeypatch.setenv(name, value)
    files = {"environment/Dockerfile": f"FROM {docker.image_with_bash()}\nWORKDIR /app\n"}
    write_task(tmp_path, network="public", files=files).rename(tmp_path / "my-task")
    [example] = commands("docs/harbor.md")
    assert outcome(harbor(tmp_path, *shlex.split(example)[1:])[0]) == (1.0, None)


def test_a_refusal_shows_no_traceback(tmp_path, capfd):
    write_task(tmp_path, settings="gpus = 1")
    assert outcome(oracle(tmp_path, "docker:?engine=false")[0]) == (None, "SandboxBuildFailedError")
    said = "".join(capfd.readouterr())
    assert "needs a GPU" in said
    assert "Traceback" not in said
