"""Pulling, building and sizing, and a service that is busy or full. Also for SDK 0.x."""

import asyncio
import logging
from unittest import mock

import daytona
import pytest

import sandline
from sandline_daytona_pty import _building, _service
from sandline_daytona_pty._options import DaytonaOptions
from tests.support.daytona import KEY, plain_http_storage
from tests.support.processes import until

needs_v2 = pytest.mark.skipif(not hasattr(daytona.AsyncDaytona, "v2"), reason="needs SDK 2")
DOCKERFILE = "FROM debian:12\nCOPY . /app\n"


@pytest.fixture
def context(tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    (tmp_path / "data").write_text("one")
    with plain_http_storage():
        yield tmp_path


@pytest.fixture(params=["image", "build"])
def source(request, context):
    return {"image": "debian:12"} if request.param == "image" else {"build": context}


def connect(api, **options):
    return sandline.connect(f"daytona:?api={api}", options=options)


async def make(service, api, **options):
    """Connect and close, and return the newest sandbox that the service held in between."""
    async with connect(api, **options):
        return service.created()[-1]


def builds(service):
    return service.control("state")["builds"]


@needs_v2
@pytest.mark.parametrize("image", ["base", "img_base"])
async def test_a_registered_image_is_used_as_it_is(service, image):
    sandbox = await make(service, "v2", image=image)
    assert (sandbox["image"]["id"], builds(service)) == ("img_base", 0)


@needs_v2
async def test_an_unknown_image_id_is_not_pulled(service):
    with pytest.raises(sandline.ConnectFailed, match="'img_absent': Daytona does not know it"):
        await make(service, "v2", image="img_absent")
    assert builds(service) == 0


async def test_a_built_sandbox_has_the_context_and_is_disposable(service, api, context):
    async with connect(api, build=context) as box:
        (sandbox,) = service.created()
        assert "disposable" in box.capabilities
    image = sandbox["image"]
    assert (image["dockerfile"], image["files"]["data"]) == (DOCKERFILE, "one")
    assert service.created() == []


async def test_a_dockerfile_in_a_subdirectory_copies_from_the_context(service, api, context):
    (context / "ci").mkdir()
    (context / "ci/other").write_text("FROM alpine\nCOPY data /\n")
    image = (await make(service, api, build=context, dockerfile="ci/other"))["image"]
    assert (image["dockerfile"].split()[1], image["files"]["data"]) == ("alpine", "one")


async def test_a_build_is_cached_by_what_is_sent(service, api, context):
    (context / ".dockerignore").write_text("*.log\n")
    await make(service, api, build=context)
    (context / "ignored.log").write_text("x")
    await make(service, api, build=context)
    assert builds(service) == 1
    (context / "data").write_text("two")
    files = (await make(service, api, build=context))["image"]["files"]
    assert (files["data"], "ignored.log" in files, builds(service)) == ("two", False, 2)


@pytest.mark.parametrize("rebuild", [False, True])
async def test_sandboxes_that_start_together_share_one_build(service, api, source, rebuild):
    if rebuild:
        await make(service, api, **source)
    service.control("hold_builds")
    tasks = [asyncio.create_task(make(service, api, rebuild=rebuild, **source)) for _ in range(3)]
    with mock.patch.object(_building, "_once", wraps=_building._once) as joining:
        await until(lambda: builds(service) > rebuild and joining.call_count == 3)
    service.control("hold_builds", on=False)
    await asyncio.gather(*tasks)
    assert (builds(service), service.created()) == (1 + rebuild, [])
    if api == "v2":
        assert len(service.control("state")["images"]) == 2  # with the stand-in's own


@needs_v2
async def test_clients_that_know_nothing_of_each_other_share_one_build(service, source):
    await asyncio.gather(*(make(service, "v2", api_key=KEY + " " * n, **source) for n in range(3)))
    assert builds(service) == 1


async def test_rebuilding_leaves_a_sandbox_of_the_old_image_running(service, api, context):
    async with connect(api, build=context) as box:
        (old,) = service.created()
        new = await make(service, api, build=context, rebuild=True)
        assert (await box.run("echo alive")).stdout == b"alive\n"
    assert new["image"]["id"] != old["image"]["id"]


async def test_a_failed_build_gives_its_last_words_and_is_not_cached(service, api, source):
    service.control("fail_builds", words="a step\n" * 200 + "\x1b[31mno such package\n")
    with pytest.raises(sandline.ConnectFailed, match=r"not (pull|build) .*such package") as caught:
        await make(service, api, **source)
    assert (str(caught.value).isprintable(), service.created()) == (True, [])
    service.control("fail_builds", words=None)
    assert (await make(service, api, **source))["image"]["status"] == "ready"


@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
async def test_an_abandoned_build_leaves_no_sandbox(service, api, context, ending):
    service.control("hold_builds")
    limit = 1 if ending == "timed out" else 60
    task = asyncio.create_task(make(service, api, build=context, build_timeout=limit))
    if ending == "cancelled":
        await until(lambda: builds(service))
        task.cancel()
    await until(lambda: task.done() or any(s["refused_deletions"] for s in service.created()))
    service.control("hold_builds", on=False)
    await asyncio.wait([task])
    assert service.created() == []
    assert task.cancelled() if ending == "cancelled" else "build_timeout" in str(task.exception())


async def test_a_v0_sandbox_that_stays_undeletable_is_named(service, monkeypatch, caplog):
    monkeypatch.setattr(_service, "REQUEST_SECONDS", 0.1)
    service.control("hold_builds")
    with pytest.raises(sandline.ConnectFailed, match="raise build_timeout"):
        await make(service, "v0", image="x", build_timeout=0.5, create_timeout=0.5)
    assert f"could not delete the Daytona sandbox '{service.created()[0]['name']}'" in caplog.text


async def test_a_slow_pull_reports_progress_and_is_not_cut_by_create_timeout(
    service, api, caplog, monkeypatch
):
    monkeypatch.setattr(_building, "_QUIET_SECONDS", 4.5)
    caplog.set_level(logging.INFO, "sandline.progress")
    service.control("hold_builds")
    task = asyncio.create_task(make(service, api, image="debian:12", create_timeout=4))
    await until(lambda: task.done() or "pull 'debian:12'" in caplog.text)
    service.control("hold_builds", on=False)
    await task
    assert "sandline.progress" in {record.name for record in caplog.records}


async def test_limits_variables_and_the_network_reach_the_service(service, api):
    target = f"daytona:?api={api}&image=x&cpus=3&memory=2G&env=A=b c&network=false"
    async with sandline.connect(target) as box:
        request = service.created()[0]["request"]
        assert (await box.run('echo "$A"')).stdout == b"b c\n"
    wanted = {"cpu": 3, "memory": 2, "networkBlockAll": True}
    if api == "v2":
        wanted = {"cpu": 1.5, "cores_max": 1.5, "memory_mib": 2048, "memory_max_mib": 2048}
        wanted["network_policy"] = {"block_all": True}
    assert {name: request.get(name) for name in wanted} == wanted


async def test_by_default_nothing_is_limited(service, api):
    request = (await make(service, api, image="x"))["request"]
    limits = ["cpu", "cores_max", "memory", "memory_max_mib", "network_policy", "networkBlockAll"]
    assert [name for name in limits if request.get(name)] == []


async def test_only_v0_gives_a_snapshot_variables_and_no_network(service, api):
    for option, sent in (({"env": "A=b"}, "env"), ({"network": False}, "networkBlockAll")):
        if api == "v0":
            assert (await make(service, api, snapshot="s", **option))["request"][sent]
        else:
            with pytest.raises(sandline.InvalidRequest, match="snapshot"):
                await make(service, api, snapshot="s", **option)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image": "x", "cpus": 1.5}, "whole number"),
        ({"image": "x", "cpus": 0}, "greater than 0"),
        ({"image": "x", "cpus": 1000}, "cannot give a sandbox these limits"),
        ({"image": "x", "memory": "1500K"}, "whole number of [MG]iB"),
        ({"snapshot": "s", "cpus": 1}, "cpus .* snapshot"),
        ({"snapshot": "s", "memory": "1G"}, "memory .* snapshot"),
        ({"snapshot": "s", "rebuild": True}, "rebuild .* snapshot"),
        ({"image": "x", "dockerfile": "other"}, "dockerfile needs build"),
        ({"image": "x", "build": "."}, "only one of"),
        ({"build": "absent"}, "not a directory"),
        ({"build": ".", "dockerfile": "absent"}, "no file 'absent'"),
        ({"build": "inner", "dockerfile": "../Dockerfile"}, "inside"),
        ({"build": ".", "build_arg": "A=b"}, "no option 'build_arg'"),
    ],
)
async def test_what_cannot_be_had_is_refused(service, api, context, monkeypatch, options, words):
    (context / "inner").mkdir()
    monkeypatch.chdir(context)
    with pytest.raises(sandline.InvalidRequest, match=words):
        await make(service, api, **options)
    assert service.control("state")["creations"] == 0


async def test_v0_refuses_what_its_sdk_would_get_wrong(service, context):
    with pytest.raises(sandline.InvalidRequest, match="whole number of GiB"):
        await make(service, "v0", image="x", memory="512M")
    (context / "ci").mkdir()
    (context / "ci/other").write_text("FROM alpine\nCOPY ../data /\n")
    with pytest.raises(sandline.InvalidRequest, match="outside the build context"):
        await make(service, "v0", build=context, dockerfile="ci/other")
    (context / "ci/other.dockerignore").write_text("data\n")
    with pytest.raises(sandline.InvalidRequest, match=r"other\.dockerignore"):
        await make(service, "v0", build=context, dockerfile="ci/other")


@pytest.mark.parametrize(
    "option",
    ["build=.", "build_timeout=9", "rebuild=1", "cpus=1", "memory=1G", "env=A=b", "network=0"],
)
async def test_an_existing_sandbox_refuses_options_for_a_new_one(service, option):
    with pytest.raises(sandline.InvalidRequest, match="new"):
        async with sandline.connect(f"daytona://box?{option}"):
            pass


async def test_variables_stay_out_of_reprs_and_errors(service, api):
    assert "canary" not in repr(DaytonaOptions(image="x", env={"A": "canary"}))
    service.control("spend_quota")
    for env in ("A=canary", "canary", "A B=canary"):
        with pytest.raises(sandline.SandlineError) as caught:
            await make(service, api, image="x", env=env)
        assert "canary" not in str(caught.value)


async def test_a_spent_quota_is_named_at_once(service, api):
    service.control("spend_quota")
    with pytest.raises(sandline.ConnectFailed, match="quota is used up"):
        await make(service, api, image="x", cpus=2)


@needs_v2
@pytest.mark.parametrize("answer", [[503, "1"], [429, "1"], "lost"])
async def test_a_creation_is_tried_again_and_makes_one_sandbox(service, answer):
    service.control("be_busy", answers=[answer])
    await make(service, "v2", image="base")
    assert (service.control("state")["creations"], service.created()) == (1, [])


@needs_v2
async def test_a_service_that_stays_busy_is_given_up_or_cancelled(service):
    service.control("refuse", status=503, code="OVERLOADED", method="POST")  # "in 7 s"
    with pytest.raises(sandline.ConnectFailed, match="no capacity"):
        await make(service, "v2", image="base", create_timeout=5)
    service.control("record")
    task = asyncio.create_task(make(service, "v2", image="base"))
    await until(lambda: "/sandboxes" in service.control("state")["recording"])
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), service.control("state")["recording"].count("/sandboxes")) == (
        True,
        1,
    )
