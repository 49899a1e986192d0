"""Trials in sandboxes that are made from the task's own image, Dockerfile or Compose file."""

import json
import secrets

import pytest

from tests.harbor.trials import ANSWER, outcome, refusal, run_trial, write_task
from tests.support import daytona
from tests.support.containers import BASH_IMAGE, IMAGE

FROM = f"FROM {BASH_IMAGE}\n"
WEB = {
    "image": IMAGE,
    "command": ["sh", "-c", "echo 42 >/tmp/index.html; exec httpd -f -h /tmp"],
    "healthcheck": {"test": "wget -qO- 127.0.0.1", "interval": "1s", "retries": 100},
    "stop_signal": "KILL",
}
AFTER_WEB = {"depends_on": {"web": {"condition": "service_healthy"}}}


@pytest.fixture
def target(engine):
    engine.image_with_bash()
    yield f"{engine.brand}:?{engine.compose_query}"
    assert engine.leftovers() == []


def compose(top=None, **services):
    text = json.dumps({"services": services} | (top or {}))
    return {"environment/Dockerfile": FROM, "environment/docker-compose.yaml": text}


def assert_solved(result):
    assert not result.exception_info, result.exception_info.exception_traceback
    assert outcome(result) == (1.0, None)


@pytest.mark.parametrize("with_compose", [False, True])
async def test_a_dockerfile_task_gets_its_sizes_user_variables_and_entrypoint(
    tmp_path, target, with_compose
):
    dockerfile = f"""{FROM}RUN mkdir -m 777 /app
        ENV FROM_IMAGE=yes
        WORKDIR /app
        ENTRYPOINT ["sh", "-c", "echo \\"$GIVEN\\" >/tmp/started; exec \\"$@\\"", "sh"]"""
    settings = """[agent]
        user = "nobody"
        [environment]
        cpus = 1
        memory_mb = 256
        env = {GIVEN = "a $b", UID = "7"}
        healthcheck = {command = "test -e /tmp/started"}"""
    files = compose() if with_compose else {}
    files |= {"environment/Dockerfile": dockerfile, "task.toml": settings}

    async def act(environment):
        script = """cat /tmp/started; id -un >&2; echo $FROM_IMAGE $GIVEN $PWD; cd /sys/fs/cgroup
            cat memory.max memory/memory.limit_in_bytes 2>/dev/null; ls /sys/class/net | grep eth"""
        result = await environment.exec(script)
        lines = ["a $b", "nobody", "yes a $b /app", str(256 << 20), "eth0"]
        assert (result.stdout.splitlines(), result.stderr) == (lines, None)
        assert (await environment.exec(ANSWER)).stdout is None
        assert "syntax error" in (await environment.exec("(")).stdout
        await environment.upload_file(tmp_path / "task/instruction.md", "/tmp")
        assert await environment.is_file("/tmp/instruction.md")

    assert_solved(await run_trial(write_task(tmp_path, files=files), target, act=act))


async def test_a_prebuilt_image_gets_the_loose_files_and_no_network(tmp_path, target):
    task = write_task(
        tmp_path,
        solve="test -e /sys/class/net/eth0 || cp given answer",
        settings=f'docker_image = "{BASH_IMAGE}"',
        files={"environment/given": "42\n"},
    )
    assert_solved(await run_trial(task, target))


async def test_force_build_prefers_the_dockerfile(tmp_path, target):
    task = write_task(
        tmp_path,
        solve="cp /built answer",
        settings=f'docker_image = "{BASH_IMAGE}"',
        files={"environment/Dockerfile": f"{FROM}RUN echo 42 >/built"},
    )
    assert outcome(await run_trial(task, target)) == (0.0, None)
    assert_solved(await run_trial(task, target, environment={"force_build": True}))


async def test_a_failed_build_is_quoted(tmp_path, target):
    files = {"environment/Dockerfile": f"{FROM}RUN echo $((6 * 7))nd mistake; false"}
    assert "42nd mistake" in refusal(await run_trial(write_task(tmp_path, files=files), target))


@pytest.mark.parametrize(("network", "host"), [("public", "web"), ("no-network", "127.0.0.1")])
async def test_main_reaches_a_healthy_sidecar(tmp_path, target, server, network, host):
    devices = "test -e /sys/class/net/eth0 " + ("&&" if network == "public" else "||")
    solve = f"{devices} wget -qO answer {host}"
    task = write_task(
        tmp_path, solve=solve, network=network, files=compose(main=AFTER_WEB, web=WEB)
    )
    via = server.target(user="root-dash") if network == "public" else None
    assert_solved(await run_trial(task, target, via=via))


@pytest.mark.both_engines
async def test_a_compose_file_may_use_harbors_variables(tmp_path, target):
    logs = ["${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"]
    main = {
        "build": {"context": "${CONTEXT_DIR}"},
        "image": "${MAIN_IMAGE_NAME}",
        "environment": ["HALF=${SEED}"],
        "volumes": logs,
        "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}},
        "depends_on": {"writer": {"condition": "service_completed_successfully"}},
    }
    writer = {"image": IMAGE, "volumes": logs, "command": "touch /logs/agent/shared"}
    task = write_task(
        tmp_path,
        solve="test -e /logs/agent/shared && echo $((HALF * 2)) >answer",
        settings='cpus = 1\nmemory_mb = 256\nenv = {SEED = "21"}',
        network="public",
        files=compose(main=main, writer=writer),
    )
    assert_solved(await run_trial(task, target))


async def test_a_separate_verifier_grades_what_main_and_a_sidecar_hold(tmp_path, target):
    settings = """artifacts = ["/app/answer", {source = "/tmp/seen", service = "web"}]
        [environment]
        workdir = "/app"
        [verifier]
        environment_mode = "separate"
        collect = [{service = "web", command = "cp /tmp/index.html /tmp/seen"}]"""
    test = (
        "cmp /app/answer /tmp/seen && ! test -e /private; echo $((!$?)) >/logs/verifier/reward.txt"
    )
    files = compose(main=AFTER_WEB, web=WEB) | {
        "task.toml": settings,
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
        "tests/Dockerfile": f"{FROM}COPY test.sh /tests/\nRUN chmod +x /tests/test.sh",
    }
    task = write_task(tmp_path, solve=f"{ANSWER}; touch /private; sleep 600 &", files=files)
    assert_solved(await run_trial(task, target))


async def test_a_sidecar_can_be_entered_stopped_and_then_read(tmp_path, target):
    async def act(environment):
        script = 'echo "$A${GIVEN-}" >note; id -un >&2; exit 3'
        call = {"service": "web", "cwd": "/tmp", "env": {"A": "call"}, "user": "nobody"}
        result = await environment.service_exec(script, **call)
        assert (result.return_code, result.stdout) == (3, "nobody\n")
        await environment.stop_service("web")
        with pytest.raises(RuntimeError, match="not running"):
            await environment.service_exec("true", service="web")
        await environment.service_download_dir("/tmp", tmp_path / "copy", service="web")
        assert (tmp_path / "copy/note").read_text() == "call\n"
        with pytest.raises(FileNotFoundError):
            await environment.service_download_file("/absent", tmp_path / "no", service="web")
        await environment.exec(ANSWER)

    settings = 'env = {GIVEN = "main only"}'
    task = write_task(tmp_path, settings=settings, network="public", files=compose(web=WEB))
    assert_solved(await run_trial(task, target, act=act))


async def test_mounts_are_added_and_no_delete_keeps_volumes(tmp_path, target, engine):
    (tmp_path / "given").write_text("42\n")
    files = compose({"volumes": {"data": {}}}, main={"volumes": ["data:/data"]})
    task = write_task(tmp_path, solve="cp /given answer", files=files)
    mounts = [{"type": "bind", "source": str(tmp_path / "given"), "target": "/given"}]
    mounts[0]["read_only"] = True
    assert_solved(await run_trial(task, target, environment={"mounts": mounts, "delete": False}))
    [volume] = engine.leftovers()
    engine("volume", "rm", volume)


async def test_daytona_builds_the_task_with_its_sizes(tmp_path):
    """The stand-in shares this machine's files, so it stops here before any is written."""
    dockerfile = f"FROM debian:12\n# {secrets.token_hex()}\n"
    task = write_task(tmp_path, settings="cpus = 2", files={"environment/Dockerfile": dockerfile})
    with daytona.stand_in() as service, daytona.plain_http_storage():
        service.control("fail_builds", words="no such package")
        assert "no such package" in refusal(await run_trial(task, "daytona:"))
        assert service.control("state")["builds"] == 1
