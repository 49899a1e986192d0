"""su stops itself when its child stops, and only root or its own session may resume it."""

import os
import signal

import pytest

import sandline
from sandline_contract._proc import processes_with
from tests.support.processes import children, is_alive, state, until


def connect(server):
    return sandline.connect(server.target("root-dash"), options={"launcher": "sh"})


async def su_and_shell(box, role):
    script = "grep -zo '^SANDLINE_[0-9a-f]*=worker-.*' /proc/$PPID/environ"
    tag = (await box.run(script, user="dash", check=True)).stdout
    if role == "supervisor":
        tag = tag.partition(b"=")[0] + b"=supervisor\0"
    [su] = set(processes_with(tag, "cmdline")) & set(processes_with(b"su\0-s\0", "cmdline"))
    return su, children(su)[0]


@pytest.mark.parametrize("role", ["worker", "supervisor"])
async def test_su_exits_though_its_child_was_once_stopped(server, role):
    async with connect(server) as box:
        su, shell = await su_and_shell(box, role)
        os.kill(shell, signal.SIGSTOP)
        await until(lambda: state(su) == "T")
        os.kill(shell, signal.SIGCONT)
    await until(lambda: not is_alive(su), 5)


async def test_su_exits_though_closing_had_to_kill_its_child(server):
    async with connect(server) as box:
        su, worker = await su_and_shell(box, "worker")
        # While this is open, the worker's relay sees no end-of-file, so closing must kill them.
        pipe = os.open(f"/proc/{worker}/fd/4", os.O_WRONLY)
    with open(pipe, "wb"):
        await until(lambda: not is_alive(su), 5)
