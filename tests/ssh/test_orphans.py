"""A container's first process is often a bare `sleep`, under which each orphan stays a zombie."""

import asyncio
import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

import sandline
from sandline_contract._proc import read_all
from tests.support import sshd
from tests.support.processes import until

PR_SET_CHILD_SUBREAPER = 36


def descendants(parent):
    """Names and states, but not of the server or of the session leaders that are its to reap."""
    for children in read_all(f"/proc/{parent}/task/*/children").values():
        for pid in children.decode().split():
            with suppress(OSError):
                _, name, state, _, _, session, *_ = Path(f"/proc/{pid}/stat").read_text().split()
                if name not in ("(bwrap)", "(sshd)") and session != pid:
                    yield name.strip("()"), state
                yield from descendants(pid)


async def use(server):
    async with sandline.connect(server.target("dash") + "&launcher=sh") as box:
        async with AsyncExitStack() as commands:
            for _ in range(5):
                await commands.enter_async_context(box.spawn("read line"))
        await box.write_file("file", "x")
        # Five shells and a spare, with two relays each: one that is still starting cannot reap.
        await until(lambda: list(descendants(os.getpid())).count(("cat", "S")) == 12)
    await until(lambda: all(state == "Z" for _, state in descendants(os.getpid())))


def orphans_left(tools):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with sshd.openssh(tools=tools) as server:
        asyncio.run(use(server))
        return list(descendants(os.getpid()))


@pytest.mark.parametrize("tools", [None, "bash", "busybox"])
def test_the_launcher_reaps_its_own_helpers(tools):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as adopter:
        assert adopter.submit(orphans_left, tools).result() == []
