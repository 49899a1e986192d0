"""Snapshots of namespaces, beyond what D2 checks."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import sandline
from sandline.plugin import together
from tests import test_docs
from tests.support.containers import refusal
from tests.support.processes import is_alive, until
from tests.support.seccomp import write_filter

PRIVATE = "namespace:?private_root"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    (store := tmp_path / "store").mkdir()
    monkeypatch.setenv("TMPDIR", str(store))
    yield store
    assert list(store.glob("sandline-snapshot-*")) == []


async def sh(box, script):
    return (await box.run(script, check=True)).stdout.decode().strip()


def prune(*flags):
    command = [Path(sys.executable).with_name("sandline"), "prune", "--on=namespace:", *flags]
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.parametrize("has_root", [False, True])
async def test_every_private_directory_is_saved(root, store, has_root):
    places = "/ /tmp /var/tmp /root /workspace"
    async with sandline.connect(PRIVATE + f"&root={root}" * has_root) as box:
        await sh(box, f"for each in {places}; do echo $each >$each/note; done")
        await sh(box, "truncate -s 1G sparse; echo end >>sparse; mkfifo pipe; chmod 0 /tmp/note")
        async with box.snapshot() as target, sandline.connect(target) as copy:
            assert await sh(copy, "stat -c %a /tmp /tmp/note; chmod 600 /tmp/note") == "1777\n0"
            notes = await sh(copy, f"for each in {places}; do cat $each/note; done")
            assert notes.split() == places.split()
            assert await sh(copy, "test -p pipe && tail -c 4 sparse") == "end"
            [sparse] = store.glob("*/files/workspace/sparse")
            assert sparse.stat().st_blocks < 1000


async def test_only_changes_to_the_root_are_saved_and_deletions_among_them(root, store):
    for name in ("gone/file", "remade/old", "to-file/old", "to-directory", "edited", "tmp/hidden"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("old")
    describe = "find /gone /remade /to-* /tmp/hidden /bin/vi 2>&1 | sort; cat /edited /to-file"
    async with sandline.connect(f"{PRIVATE}&root={root}") as box:
        await sh(box, "cd /; rm -r gone remade to-* bin/vi; mkdir remade to-directory; : >to-file")
        await sh(box, "touch -r /edited time; printf new >/edited; touch -r time /edited")
        expected = await sh(box, describe)
        async with box.snapshot() as target, sandline.connect(target) as copy:
            assert await sh(copy, describe) == expected
            assert not list(store.glob("*/files/bin/busybox"))
            async with copy.snapshot() as later, sandline.connect(later) as grandchild:
                assert await sh(grandchild, describe) == expected


async def test_a_copy_keeps_settings_and_read_only_mounts(workspace, tmp_path):
    (workspace / "tool").write_text("shared")
    path = write_filter(tmp_path / "filter")
    mounts = f"mount={workspace}:/tools&mount={workspace}:/out:rw"
    async with sandline.connect(f"{PRIVATE}&{mounts}&seccomp={path}&network&launcher=sh") as box:
        path.unlink()
        async with box.snapshot() as target, sandline.connect(target) as copy:
            assert copy.launcher == "sh"
            assert await sh(copy, "cat /tools/tool; test ! -e /out/tool") == "shared"
            settings = "grep Seccomp /proc/self/status; readlink /proc/self/ns/net"
            assert await sh(copy, settings) == await sh(box, settings)


async def test_a_mount_point_is_not_made_through_a_saved_link(workspace):
    async with sandline.connect(PRIVATE) as box:
        await sh(box, "ln -s /tmp /data")
        async with box.snapshot() as target:
            message = await refusal(sandline.ConnectFailed, f"{target}&mount={workspace}:/data/x")
    assert "has a link at '/data'" in message


async def test_open_copies_outlast_a_block_that_fails(store):
    async with sandline.connect(PRIVATE) as box, AsyncExitStack() as stack:
        await sh(box, "echo saved >note")
        with pytest.raises(KeyError):  # noqa: PT012
            async with box.snapshot() as target:
                copy = await stack.enter_async_context(sandline.connect(target))
                raise KeyError
        assert "there is no snapshot" in await refusal(sandline.ConnectFailed, target)
        assert prune("--images") == "nothing to remove"
        assert await sh(copy, "cat note") == "saved"


async def test_a_directory_that_is_no_snapshot_is_refused_and_left_alone(workspace):
    message = await refusal(sandline.ConnectFailed, f"namespace:?snapshot={workspace}")
    assert "there is no snapshot" in message
    assert workspace.exists()


async def test_a_kept_snapshot_is_pruned_only_on_request(store):
    async with sandline.connect(PRIVATE) as box:
        await sh(box, "echo saved >note")
        async with box.snapshot(keep=True) as target:
            [directory] = store.glob("sandline-snapshot-*")
    assert prune() == "nothing to remove"
    assert prune("--images", "--dry-run") == f"would remove snapshot {directory}"
    async with sandline.connect(target) as copy:
        assert await sh(copy, "cat note") == "saved"
    assert prune("--images") == f"removed snapshot {directory}"


async def test_prune_takes_a_snapshot_that_nothing_holds(store):
    async with sandline.connect(PRIVATE) as box, AsyncExitStack() as stack:
        await stack.enter_async_context(box.snapshot())
        [directory] = store.glob("sandline-snapshot-*")
        assert prune() == "nothing to remove"
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        [holder] = [each[4] for each in locks if each[5].endswith(f":{directory.stat().st_ino}")]
        os.kill(int(holder), signal.SIGKILL)
        await until(lambda: not is_alive(holder))
        assert prune() == f"removed snapshot {directory}"
        with pytest.raises(sandline.ConnectionLost, match="sandline prune"):
            await stack.aclose()


@pytest.mark.slow
async def test_sixteen_copies_at_once():
    all_wrote = asyncio.Barrier(16)

    async def use(number):
        async with sandline.connect(target) as copy:
            await sh(copy, f"echo {number} >>note")
            await all_wrote.wait()
            assert await sh(copy, "cat note") == f"saved\n{number}"

    async with sandline.connect(PRIVATE) as box:
        await sh(box, "echo saved >note")
        async with box.snapshot() as target:
            await together(*map(use, range(16)))


@pytest.mark.slow
def test_the_example_runs(tmp_path):
    [example] = test_docs.examples("docs/snapshots.md")
    test_docs.test_an_example_runs(example, tmp_path)
