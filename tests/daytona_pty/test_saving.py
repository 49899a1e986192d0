"""Snapshots, beyond what D2 checks. Also for SDK 0.x."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import sandline
from sandline.plugin import cancel
from sandline_daytona_pty import _snapshots
from tests.support.daytona import KEY
from tests.support.processes import until


def images(service):
    return service.control("state")["images"]


@pytest.fixture
async def box(service, api):
    options = {"env": {"TOKEN": "hush"}, "api_key": KEY}
    target = f"daytona:/tmp?api={api}&image=base&cpus=2&memory=2G&network=false&keepalive=7"
    async with sandline.connect(target, options=options) as box:
        yield box


async def test_a_copy_has_the_originals_settings_and_its_target_no_secret(service, api, box):
    async with box.snapshot() as target, sandline.connect(target) as copy:
        assert (await copy.run("pwd")).stdout == b"/tmp\n"
        first, second = (each["request"] for each in service.created())
    same = ["network_policy", "cores_max", "memory_max_mib"] if api == "v2" else ["networkBlockAll"]
    assert [second[name] for name in same] == [first[name] for name in same]
    assert "keepalive=7" in target
    assert "hush" not in target
    assert KEY not in target


async def test_only_a_kept_snapshot_outlasts_its_block(service, box):
    before = images(service)

    async def take(keep):
        async with box.snapshot(keep=keep) as target:
            return target

    _, target = await asyncio.gather(take(False), take(True))
    [kept] = [image for name, image in images(service).items() if name not in before]
    assert kept["name"]  # or it would expire
    async with sandline.connect(target):
        assert service.created()[-1]["image"] == kept


async def test_a_failed_snapshot_says_why_and_is_removed(service, box):
    before = images(service)
    service.control("fail_builds", words="the disk is full")
    with pytest.raises(sandline.ConnectFailed, match=r"save a snapshot.*the disk is full"):
        async with box.snapshot(keep=True):
            pass
    assert images(service) == before


async def test_a_snapshot_that_is_cancelled_before_it_is_ready_is_removed(service, box):
    before = images(service)
    service.control("hold_builds")
    taking = asyncio.create_task(AsyncExitStack().enter_async_context(box.snapshot(keep=True)))
    await until(lambda: images(service) != before)
    await cancel(taking)
    assert images(service) == before


async def test_an_open_copy_outlasts_the_block(service, api, box, caplog, monkeypatch):
    monkeypatch.setattr(_snapshots, "_CONFLICT_PAUSES", (0,))
    async with AsyncExitStack() as stack:
        async with box.snapshot() as target:
            copy = await stack.enter_async_context(sandline.connect(target))
        assert (await copy.run("echo alive")).stdout == b"alive\n"
    assert ("while it is in use" in caplog.text) == (api == "v2")


async def test_an_existing_sandbox_has_no_snapshots(service, api):
    async with sandline.connect(service.target(api)) as box:
        assert "snapshot" not in box.capabilities
