"""Snapshots of containers, beyond what D2 checks."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress

import pytest

import sandline
from tests.container.support import sh, write_context, write_project
from tests.container.test_removal import prune
from tests.support.containers import IMAGE, refusal
from tests.support.processes import processes_naming, until

pytestmark = pytest.mark.slow
_CLIENT = """
import asyncio, sys, sandline
async def main():
    async with sandline.connect(sys.argv[1]) as box, box.snapshot(), box.snapshot():
        print("saved", flush=True)
        await asyncio.Future()
asyncio.run(main())
"""


def snapshots(engine):
    return engine("images", "--all", "--quiet", "--filter=label=sandline.snapshot").split()


def settings(engine, name):
    fields = ("Memory", "NanoCpus", "PidsLimit", "NetworkMode")
    return engine(
        "inspect", "--format=" + " ".join(f"{{{{json .HostConfig.{f}}}}}" for f in fields), name
    )


@pytest.fixture(autouse=True)
def _leaves_no_image(engine):
    yield
    assert snapshots(engine) == []


@pytest.mark.both_engines
async def test_a_copy_is_like_its_original_and_outlasts_the_block(engine, tmp_path):
    lines = ["WORKDIR /tmp", 'ENTRYPOINT ["sh", "-c", "echo ran >>/tmp/log"]']
    context = write_context(tmp_path / "context", *lines, data="shared")
    query = f"build={context}&entrypoint&memory=200M&cpus=0.5&pids=99&env=TOKEN=hush%20now"
    query += f"&mount={context}:/tools&mount={context}:/out:rw&keepalive=7"
    describe = (
        "id -un; pwd; echo $TOKEN; cat /tools/data log; [ ${HOSTNAME:-$(hostname)} = $(hostname) ]"
    )
    original = engine.new(query).replace(":?", "://nobody@?", 1)
    async with sandline.connect(original) as box, AsyncExitStack() as stack:
        await sh(box, "until [ -s log ]; do sleep 0.02; done")
        async with box.snapshot() as target:
            copy = await stack.enter_async_context(sandline.connect(target))
            first, second = engine.leftovers()
            assert settings(engine, first) == settings(engine, second)
            async with sandline.connect(f"{target}&entrypoint") as restarted:
                await sh(restarted, "until [ $(wc -l <log) = 2 ]; do sleep 0.02; done")
        assert "hush" not in target
        assert "keepalive=7" in target
        assert "there is no snapshot" in await refusal(sandline.ConnectFailed, target)
        assert await sh(copy, describe) == "nobody\n/tmp\nhush now\nsharedran"
        assert await sh(copy, "ls /out") == ""
        assert copy.launcher == box.launcher == "python"


@pytest.mark.parametrize("internal", [pytest.param(False, marks=pytest.mark.matrix), True])
async def test_a_copy_of_a_service_is_one_container_with_no_more_network(
    engine, tmp_path, internal
):
    main = {"environment": {"A": "b"}, "working_dir": "/tmp", "user": "nobody", "mem_limit": "99m"}
    file = write_project(tmp_path, {"networks": {"default": {"internal": internal}}}, main=main)
    async with sandline.connect(engine.project(f"file={file}")) as box:
        await sh(box, "echo saved >note")
        async with box.snapshot() as target, sandline.connect(target) as copy:
            assert await sh(copy, "id -un; echo $A; cat note") == "nobody\nb\nsaved"
            assert ("eth0" in await sh(copy, "cat /proc/net/dev")) != internal
            assert f"memory={99 << 20}" in target
            assert (
                len(engine("ps", "-q", "--filter=label=com.docker.compose.service=main").split())
                == 1
            )


async def test_a_kept_snapshot_of_an_attached_container_is_pruned_only_on_request(engine):
    with engine.container() as name:
        async with sandline.connect(engine.target(name)) as box:
            await sh(box, "echo saved >/note; rm /bin/vi")
            async with box.snapshot(keep=True) as target:
                pass
    assert prune(engine) == ["nothing to remove"]
    async with sandline.connect(target) as copy:
        assert await sh(copy, "cat /note; test ! -e /bin/vi") == "saved"
    assert any(line.startswith("removed snapshot") for line in prune(engine, "--images"))


async def test_a_killed_clients_snapshots_go_with_their_reapers_or_with_prune(engine):
    with engine.container() as name:
        command = [sys.executable, "-c", _CLIENT, engine.target(name)]
        client = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            assert await client.stdout.readline() == b"saved\n"
            assert prune(engine) == ["nothing to remove"]
            tags = engine("images", "--format={{.Tag}}", "localhost/sandline-snapshot").split()
            client.send_signal(signal.SIGSTOP)
            reapers = processes_naming(f"keeps-{tags[0]}")
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in reapers:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
        finally:
            client.kill()
            await client.communicate()
        await until(lambda: not processes_naming(f"keeps-{tags[1]}"))
        assert prune(engine) == [f"removed snapshot {tags[0]}"]


async def test_a_failed_commit_leaves_nothing(spy):
    spy.intercept('[ "$1" != commit ] || { real "$@"; echo disk full >&2; exit 1; }')
    async with sandline.connect(spy.new(f"image={IMAGE}")) as box:
        with pytest.raises(sandline.ConnectFailed, match=r"could not save.*disk full"):
            async with box.snapshot(keep=True):
                pass
