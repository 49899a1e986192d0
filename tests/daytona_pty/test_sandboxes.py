"""Creating, finding, keeping and deleting sandboxes. These also run under SDK 0.x."""

import asyncio
import re
from pathlib import Path

import daytona
import pytest

import sandline
from tests.support.daytona import KEY
from tests.support.processes import until

HAS_V2 = hasattr(daytona.AsyncDaytona, "v2")
needs_v2 = pytest.mark.skipif(not HAS_V2, reason="needs SDK 2")


def created(service):
    sandboxes = service.control("state")["sandboxes"]
    return [sandbox for name, sandbox in sandboxes.items() if name.startswith("made-")]


async def use(target, **options):
    async with sandline.connect(target, options=options) as box:
        result = await box.run("cat; exit 3", input=bytes(range(256)) * 1024)
    assert (result.returncode, result.stdout == bytes(range(256)) * 1024) == (3, True)


async def test_an_attached_sandbox_stays_and_its_terminals_go(service, api):
    await use(service.target(api))
    await until(lambda: not service.control("state")["terminals"])
    assert service.control("state")["sandboxes"]["box"]["activity"] > 0


async def test_the_default_api_is_the_sdks_newest(service):
    service.control("record")
    await use("daytona://box")
    assert ("/sandboxes/box" in service.control("state")["recording"]) == HAS_V2


@pytest.mark.parametrize("source", ["image", "snapshot"])
async def test_a_created_sandbox_is_labelled_expires_and_is_deleted(service, api, source):
    async with sandline.connect(f"daytona:?{source}=debian:12&api={api}&expiry=120"):
        (sandbox,) = created(service)
        request = sandbox["request"]
        origin = request.get("snapshot") or str(service.created()[0]["image"])
        assert (request["labels"]["created-by"], "debian:12" in origin) == ("sandline", True)
        if api == "v2":
            wanted = {"timeout_seconds": 120, "on_timeout": "delete"}
            await until(lambda: created(service)[0]["policy"] == wanted)
        else:
            assert (request["autoStopInterval"], request["autoDeleteInterval"]) == (2, 0)
    assert created(service) == []


@pytest.mark.parametrize("stage", ["requested", "starting"])
async def test_cancelling_during_creation_deletes_the_sandbox(service, api, stage):
    service.control("never_start")
    service.control("hold_creation", on=stage == "requested")
    task = asyncio.create_task(use(f"daytona:?image=x&api={api}"))
    await until(lambda: service.control("state")["creations"])
    for _ in range(3):
        task.cancel()
        await asyncio.sleep(0)
    service.control("hold_creation", on=False)
    await asyncio.wait([task])
    assert (task.cancelled(), created(service)) == (True, [])


async def test_a_sandbox_that_never_starts_is_deleted(service, api):
    service.control("never_start")
    with pytest.raises(sandline.ConnectFailed, match="create a sandbox from 'x'"):
        await use(f"daytona:?image=x&api={api}&create_timeout=1")
    assert created(service) == []


async def test_a_v0_sandbox_that_appears_after_the_timeout_is_deleted(service):
    def searches():
        return service.control("state")["recording"].count("/sandbox/sandline-")

    service.control("record")
    service.control("hold_creation")
    task = asyncio.create_task(use("daytona:?image=x&api=v0&create_timeout=1"))
    await until(lambda: task.done() or searches() >= 3)
    service.control("hold_creation", on=False)
    with pytest.raises(sandline.ConnectFailed, match="create a sandbox from 'x'"):
        await task
    assert created(service) == []


async def test_a_failed_deletion_names_the_sandbox(service, api):
    service.control("refuse", status=500, code="INTERNAL", method="DELETE")
    with pytest.raises(sandline.ConnectionLost, match=r"delete the Daytona sandbox '(made|sandl)"):
        await use(f"daytona:?image=x&api={api}")
    service.control("reset")


async def test_the_callers_own_sandbox_object_is_used_and_left_open(service, api):
    async with daytona.AsyncDaytona() as client:
        sandbox = await (getattr(client, api) if HAS_V2 else client).get("box")
        await use("daytona:", sandbox=sandbox)
        await sandbox.refresh_data()


@needs_v2
async def test_a_deadline_for_pausing_is_put_off_and_one_for_deletion_is_not(service):
    def box():
        return service.control("state")["sandboxes"]["box"]

    for action, moves in (("pause", True), ("delete", False)):
        service.control("reset")
        service.control("set_policy", timeout_seconds=300, on_timeout=action, idle_expiry_seconds=1)
        before = box()
        async with sandline.connect(service.target("v2")):
            await until(lambda: box()["activity"] >= 3)
        assert (box()["renewed"] > before["renewed"], box()["policy"]) == (moves, before["policy"])


@pytest.mark.parametrize(
    ("name", "key", "words"),
    [
        ("box", "wrong-key", "API key is missing or was refused"),
        ("absent", KEY, "'absent': Daytona does not know it"),
        ("stopped", KEY, "'stopped' is stopped, not running"),
        ("limited", KEY, "rate limit was reached"),
    ],
)
async def test_each_refusal_has_its_own_error(service, api, name, key, words):
    if name == "limited":
        service.control("refuse", status=429, code="RATE_LIMITED")
    with pytest.raises(sandline.ConnectFailed, match=words) as caught:
        await use(f"daytona://{name}?api={api}", api_key=key)
    assert key not in str(caught.value)
    assert "\n" not in str(caught.value)


async def test_a_missing_key_is_named(service, api, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(sandline.ConnectFailed, match="set DAYTONA_API_KEY"):
        await use(service.target(api))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("daytona:", {}),
        ("daytona://box?image=x", {}),
        ("daytona://me@box", {}),
        ("daytona:?image=x&snapshot=y", {}),
        ("daytona:?image=x%0ARUN%20y", {}),
        ("daytona://box?api=v1", {}),
        ("daytona:", {"sandbox": "box"}),
        ("pty://host", {}),
    ],
)
async def test_a_mistaken_target_is_refused(service, target, options):
    with pytest.raises(sandline.InvalidRequest):
        await use(target, **options)
    assert service.control("state")["creations"] == 0


@needs_v2
async def test_an_endpoint_that_the_sdk_would_ignore_is_refused(service, monkeypatch):
    monkeypatch.setenv("DAYTONA_API_URL", f"http://127.0.0.1:{service.port}")
    monkeypatch.delenv("DAYTONA_V2_API_URL")
    monkeypatch.setattr(daytona, "AsyncDaytona", None)  # so that a regression reaches no cloud
    with pytest.raises(sandline.InvalidRequest, match="DAYTONA_V2_API_URL"):
        await use("daytona://box")


@needs_v2
async def test_the_manuals_example(service, capsys):
    manual = (Path(__file__).parents[2] / "docs/daytona.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    await asyncio.to_thread(exec, example, {})
    assert (capsys.readouterr().out, created(service)) == ("b'10000\\n'\n", [])
