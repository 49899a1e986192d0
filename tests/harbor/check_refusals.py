"""A task never runs in the wrong environment."""

import asyncio
import re
import socket

import pytest

import sandline
from tests.harbor.trials import NAMESPACE, outcome, refusal, run_trial, write_task
from tests.support.containers import busybox_root

DOCKERFILE = {"environment/Dockerfile": "FROM debian\nWORKDIR /app\n"}


async def test_a_target_without_a_private_root_is_refused(tmp_path, server):
    task = write_task(tmp_path)
    for target in ("local", server.target(), "namespace:", f"namespace:{tmp_path}?private_root"):
        assert "not private" in refusal(await run_trial(task, target))


async def test_the_user_can_vouch_for_a_root(tmp_path):
    task = write_task(tmp_path)
    result = await run_trial(task, f"namespace:{tmp_path}?private_root", private_root=True)
    assert outcome(result) == (1.0, None)
    assert "cannot switch users" in refusal(await run_trial(task, "namespace:", private_root=True))


@pytest.mark.parametrize(
    ("task", "trial", "reason"),
    [
        ({"files": DOCKERFILE}, {}, "builds none"),
        ({"settings": 'docker_image = "a:1"'}, {"image": "a:2"}, "'image=a:1'"),
        ({"files": DOCKERFILE}, {"environment": {"force_build": True}}, "--force-build"),
        ({"files": {"environment/docker-compose.yaml": ""}}, {}, "Compose"),
        ({"network": "public"}, {}, "allow_offline"),
        ({"settings": "gpus = 1"}, {}, "GPU"),
        ({"network": "allowlist", "settings": 'allowed_hosts = ["a.test"]'}, {}, "allowlist"),
        ({"network": "public", "settings": '[agent]\nnetwork_mode = "no-network"'}, {}, "phases"),
        (
            {"settings": "cpus = 1"},
            {"environment": {"cpu_enforcement_policy": "limit"}},
            "CPU resource limits",
        ),
        ({}, {"target": "docker:?engine=false"}, "defines no environment"),
        ({"files": DOCKERFILE}, {"target": "docker:?engine=false&network"}, "task decides"),
        ({"files": DOCKERFILE}, {"target": "docker:?engine=absent"}, "not installed"),
        ({"files": {"environment/docker-compose.yaml": ""}}, {"target": "daytona:"}, "services"),
        ({"settings": 'env = {UID = "1"}'}, {}, "UID"),
        ({"settings": '[agent]\nuser = "nobody"'}, {}, "cannot switch users"),
        ({}, {"target": "namespace:?privat_root"}, "did you mean 'private_root'"),
        ({}, {"target": "nowhere:"}, "nowhere"),
        (
            {},
            {"environment": {"mounts": [{"type": "bind", "source": "/usr", "target": "/mnt"}]}},
            "adds no mounts",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_unmet_need_is_refused_with_its_reason(tmp_path, task, trial, reason):
    assert reason in refusal(await run_trial(write_task(tmp_path, **task), **trial))


async def test_harbor_itself_refuses_an_unknown_option(tmp_path):
    with pytest.raises(ValueError, match="Unknown option 'taget'"):
        await run_trial(write_task(tmp_path), environment={"kwargs": {"taget": NAMESPACE}})


async def test_a_task_without_network_is_refused_where_there_is_one(tmp_path):
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        pytest.skip("this machine has no network to share")
    assert "forbids network" in refusal(
        await run_trial(write_task(tmp_path), f"{NAMESPACE}&network")
    )


async def test_a_root_without_bash_is_refused(tmp_path):
    options = {"root": str(busybox_root(tmp_path / "root"))}
    assert "need bash" in refusal(await run_trial(write_task(tmp_path), target_options=options))


async def test_a_named_build_covers_that_build_alone_and_gives_its_workdir(tmp_path):
    task = write_task(tmp_path, files=DOCKERFILE | {"task.toml": ""})
    (image,) = re.findall(r"image=(Dockerfile@\w+)", refusal(await run_trial(task)))
    assert outcome(await run_trial(task, image=image, allow_offline=True)) == (1.0, None)
    (task / "environment/data.csv").touch()
    assert "builds none" in refusal(await run_trial(task, image=image, allow_offline=True))


@pytest.mark.parametrize("workdir", ["$HOME/app", '"/app"'])
async def test_a_workdir_that_needs_expanding_is_not_guessed(tmp_path, workdir):
    files = {
        "task.toml": '[environment]\ndocker_image = "a:1"',
        "environment/Dockerfile": f"FROM debian\nWORKDIR {workdir}\n",
    }
    assert "WORKDIR" in refusal(await run_trial(write_task(tmp_path, files=files), image="a:1"))


async def test_a_named_image_gets_the_tasks_loose_files(tmp_path):
    task = write_task(
        tmp_path,
        solve="cp given answer",
        settings='docker_image = "a:1"',
        files={"environment/given": "42\n"},
    )
    assert outcome(await run_trial(task, image=["b:1", "a:1"])) == (1.0, None)


async def test_a_container_serves_one_trial_ever(tmp_path, container):
    task = write_task(tmp_path)
    results = await asyncio.gather(run_trial(task, container), run_trial(task, container))
    loser, winner = sorted(results, key=lambda result: result.exception_info is None)
    assert outcome(winner) == (1.0, None)
    assert "another trial" in refusal(loser)

    idle = write_task(tmp_path, solve="true")  # which the first trial's answer would pass
    late = await run_trial(idle, container)
    assert "another trial" in refusal(late)
    assert not any((tmp_path / "trials" / late.trial_name / "agent").iterdir())


@pytest.mark.parametrize("path", ["/solution/solve.sh", "/logs/verifier/reward.json"])
async def test_what_another_harness_left_is_refused(tmp_path, container, path):
    async with sandline.connect(container) as box:
        await box.write_file(path, "")
    assert path in refusal(await run_trial(write_task(tmp_path), container))


async def test_namespaces_serve_trials_side_by_side(tmp_path):
    tasks = [write_task(tmp_path / str(n), solve=f"echo {n} >>answer") for n in (41, 42, 43)]
    results = await asyncio.gather(*map(run_trial, tasks))
    assert [*map(outcome, results)] == [(0.0, None), (1.0, None), (0.0, None)]
