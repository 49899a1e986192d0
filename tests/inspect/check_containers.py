"""Tasks that were written for Inspect's `docker` sandbox, with `--sandbox sandline`."""

import json
import re

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, sandbox

from sandline_inspect import SandlineEnvironment
from tests.support.containers import IMAGE

IDLE = {"image": IMAGE, "command": "sleep 3600", "network_mode": "none"}


@pytest.fixture(autouse=True)
def in_the_tasks_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("SANDLINE_TARGET", "docker:?engine=false")
    (tmp_path / ".dockerignore").write_text("logs\ndata\n")


@pytest.fixture
def engine(engine, monkeypatch):
    monkeypatch.setenv("SANDLINE_TARGET", f"{engine.brand}:?{engine.compose_query}")
    yield engine
    assert engine.leftovers() == []


def outputs(own, *samples, flag="sandline"):
    """Each sample's input is a script, with the name of its sandbox in front if it has one."""

    @solver
    def run():
        async def solve(state, generate):
            name, _, script = state.input_text.rpartition("@")
            result = await sandbox(name or None).exec(["sh", "-c", script])
            state.output.completion = (result.stdout + result.stderr).strip()
            return state

        return solve

    dataset = [Sample(each) if isinstance(each, str) else each for each in samples]
    task = Task(dataset, solver=run(), sandbox=own)
    [log] = eval(task, model="mockllm/model", sandbox=flag, display="none", log_dir="logs")
    return [s.output.completion for s in log.samples] if not log.error else log.error.message


def write_compose(path, top=None, **services):
    path.write_text(json.dumps({"services": services} | (top or {})))


@pytest.mark.both_engines
def test_a_dockerfile_beside_the_task_is_built_once_and_has_no_network(tmp_path, engine):
    (tmp_path / "Dockerfile").write_text(f"""FROM {IMAGE}
        RUN mkdir -m 777 /app; cat /proc/sys/kernel/random/uuid >/stamp
        WORKDIR /app
        USER nobody
        ENTRYPOINT ["sh", "-c", "touch /tmp/started; exec \\"$@\\"", "sh"]""")
    script = "ls /tmp/started /sys/class/net/eth0 2>/dev/null; id -un; pwd; cat note /stamp"
    samples = [Sample(script, files={"note": f"note {n}\n"}) for n in (1, 2)]
    first, second = (text.splitlines() for text in outputs("docker", *samples))
    assert first[:-1] == ["/tmp/started", "nobody", "/app", "note 1"]
    assert second[-2:] == ["note 2", first[-1]]


def test_a_task_with_no_files_gets_inspects_default_image(engine):
    engine("tag", IMAGE, "python:3.12-bookworm")
    assert outputs("docker", "test -e /bin/busybox && echo stand-in") == ["stand-in"]


def test_services_are_named_sandboxes_with_their_files_and_metadata(
    tmp_path, engine, server, monkeypatch
):
    monkeypatch.setenv("SANDLINE_VIA", server.target(user="root-dash"))
    web = {"image": IMAGE, "command": "httpd -f -h /tmp"}
    agent = {"image": IMAGE, "command": "sleep 3600", "x-default": True}
    agent["environment"] = {"LEVEL": "${SAMPLE_METADATA_THE_LEVEL-none}"}
    write_compose(tmp_path / "compose.yaml", web=web, worker=agent)
    files = {"web:/tmp/index.html": "served"}
    assert outputs(
        "docker",
        Sample("echo $LEVEL; wget -qO- web", metadata={"the level": 3}, files=files),
        Sample("web@echo ${LEVEL-unset}; ls /tmp/index.html >/dev/null 2>&1 || echo private"),
    ) == ["3\nserved", "unset\nprivate"]


@pytest.mark.parametrize("kind", ["file", "object", "sample"])
def test_the_configuration_that_a_task_names_wins_over_the_files_beside_it(
    tmp_path, docker, monkeypatch, kind
):
    monkeypatch.setenv("SANDLINE_TARGET", f"docker:?{docker.query}")
    write_compose(tmp_path / "compose.yaml", default=IDLE | {"environment": {"WHICH": "beside"}})
    named = {"default": IDLE | {"environment": {"WHICH": "named"}}}
    write_compose(tmp_path / "other.yaml", **named)
    config = "other.yaml" if kind == "file" else ComposeConfig(services=named)
    own = SandboxEnvironmentSpec("docker", config)
    sample = Sample("echo $WHICH", sandbox=own if kind == "sample" else None)
    assert outputs("docker" if kind == "sample" else own, sample) == ["named"]


def test_a_writable_host_mount_needs_the_files_consent(tmp_path, docker, monkeypatch):
    monkeypatch.setenv("SANDLINE_TARGET", f"docker:?{docker.query}")
    service = IDLE | {"volumes": [".:/host"]}
    write_compose(tmp_path / "compose.yaml", default=service)
    assert "unsafe_allow_writable_host_mounts" in outputs("docker", "true")
    consent = {"x-inspect_docker_sandbox": {"unsafe_allow_writable_host_mounts": True}}
    write_compose(tmp_path / "compose.yaml", consent, default=service)
    assert outputs("docker", "touch /host/made") == [""]
    assert (tmp_path / "made").exists()


def test_a_project_without_a_default_service_gets_inspects_own_fix(tmp_path, docker, monkeypatch):
    monkeypatch.setenv("SANDLINE_TARGET", f"docker:?{docker.query}")
    write_compose(tmp_path / "compose.yaml", web=IDLE, db=IDLE)
    assert "add x-default: true to one of these: db, web" in outputs("docker", "true")


@pytest.mark.parametrize("own", ["docker", ("docker", "compose.yaml")])
def test_an_explicit_target_does_not_ignore_the_tasks_compose_file(tmp_path, own, monkeypatch):
    write_compose(tmp_path / "compose.yaml", default=IDLE)
    error = outputs(own, "true", flag=("sandline", "local:"))
    assert re.search(r"ignore the task.*compose\.yaml", error)
    monkeypatch.setenv("SANDLINE_TARGET", "local:")
    assert "would ignore" in outputs(own, "true")


async def test_a_compose_file_that_may_be_the_tasks_gets_one_warning(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("sandline_inspect._task.logger.propagate", False)
    monkeypatch.setattr("sandline_inspect._task.logger.handlers", [caplog.handler])
    write_compose(tmp_path / "compose.yaml", default=IDLE)
    for _ in range(2):
        await SandlineEnvironment.task_init_environment("local:", {})
    assert caplog.text.count("compose.yaml") == 1


def test_a_task_that_asks_for_no_container_runs_on_any_sandline_target(monkeypatch):
    monkeypatch.setenv("SANDLINE_TARGET", "local:")
    assert outputs("sandline", "echo here") == ["here"]
