"""Podman records the pid of each exec, and its conmon clears that record when the exec ends.

Before Podman 5.6, `rm` signals whichever process has a recorded pid.
"""

import fcntl
import os
import secrets
import signal
from contextlib import ExitStack, contextmanager, suppress

import pytest

import sandline
from sandline_contract._proc import processes_with
from tests.support.processes import bystander, is_alive, processes_naming, until

pytestmark = pytest.mark.slow


def pid_files(podman, name):
    full_id = podman("inspect", "--format={{.Id}}", name)
    return list(podman.directory.glob(f"store/overlay-containers/{full_id}/userdata/*/exec_pid"))


@contextmanager
def busy(podman):
    """Hold every container's lock, which Podman needs to clear a record."""
    locks = list(podman.directory.glob("tmp/locks/*"))
    assert locks
    with ExitStack() as stack:
        for path in locks:
            fcntl.lockf(stack.enter_context(path.open("r+")), fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("launcher", ["python", "sh"])
async def test_closing_leaves_no_pid_on_record_even_if_podman_is_busy(podman, launcher):
    with podman.debian_container() as name:
        target = f"{podman.target(name)}&launcher={launcher}&keepalive=3"
        with ExitStack() as while_closing:
            async with sandline.connect(target) as box:
                await box.run("true")
                files = pid_files(podman, name)
                while_closing.enter_context(busy(podman))
        assert files
        await until(lambda: not any(file.exists() for file in files))


async def test_a_running_command_does_not_outlive_a_killed_supervisor(podman):
    mark = secrets.token_hex(8)
    with podman.container() as name:
        async with (
            sandline.connect(f"{podman.target(name)}&launcher=sh") as box,
            box.spawn(f"env | grep -o '^SANDLINE_[0-9a-f]*='; sleep 300; : {mark}") as process,
        ):
            tag = (await process.stdout.readline()).strip()
            assert processes_naming(mark)
            for pid in processes_with(tag + b"supervisor\0", "environ"):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
            await until(lambda: not processes_naming(mark))


async def test_the_tests_own_removal_spares_a_process_with_a_recorded_pid(podman):
    with ExitStack() as running:
        name = running.enter_context(podman.container())
        first_process = podman("inspect", "--format={{.State.Pid}}", name)
        async with (
            sandline.connect("local") as host,
            host.spawn([*podman.command, "exec", name, "sh", "-c", "echo; sleep 300"]) as client,
        ):
            await client.stdout.readline()
            [pid] = [int(file.read_text()) for file in pid_files(podman, name)]
            with busy(podman):
                await client.terminate()
        async with bystander(pid):
            running.close()
    assert not is_alive(first_process)
    assert name not in podman("ps", "--all", "--format={{.Names}}")
