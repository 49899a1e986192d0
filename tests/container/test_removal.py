"""Nothing outlives its sandbox: after closing, cancellation, a dead client or `sandline prune`."""

import asyncio
import os
import random
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

import sandline
from sandline_container._scripts import script
from tests.container.support import client, sh, write_context, write_project
from tests.support.containers import IMAGE
from tests.support.contract import counts
from tests.support.plugins import SANDLINE
from tests.support.processes import processes_naming, until

pytestmark = pytest.mark.slow


@pytest.fixture(params=["container", "project"])
def target(request, engine, tmp_path):
    if request.param == "container":
        return engine.new()
    file = write_project(tmp_path, {"volumes": {"data": {}}}, main={"volumes": ["data:/d"]}, db={})
    return engine.project(f"file={file}")


def name_in(engine):
    return engine.leftovers()[-1][: len("sandline-") + 16]


async def until_gone(engine, name):
    await until(lambda: not engine.leftovers() and not processes_naming(name))


def prune(engine, *flags):
    command = [SANDLINE, "prune", "--on", f"{engine.brand}:?{engine.query}", *flags]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.mark.both_engines
async def test_a_killed_clients_sandbox_goes_long_before_its_lease_ends(engine, target):
    async with client(f"{target}&lease=3600"):
        name = name_in(engine)
    await until_gone(engine, name)


async def test_a_client_that_is_killed_while_it_connects_leaves_nothing(engine, target):
    async with client(target, wait=False):
        await until(engine.leftovers)
        name = name_in(engine)
    await until_gone(engine, name)


async def test_a_silent_clients_sandbox_goes_with_its_lease(engine, target):
    async with client(f"{target}&keepalive=1&lease=8") as process:
        name = name_in(engine)
        process.send_signal(signal.SIGSTOP)
        await until_gone(engine, name)


@pytest.mark.parametrize("fault", ["killed", "silent"])
async def test_a_sandbox_on_another_machine_goes_too(engine, server, proxy, fault):
    via = server.target("root-dash", port=proxy.port)
    async with client(engine.new() + "&keepalive=2&lease=8" * (fault == "silent"), via) as process:
        name = name_in(engine)
        if fault == "silent":
            proxy.silence()
            process.send_signal(signal.SIGSTOP)
        else:
            process.kill()
        await until_gone(engine, name)


async def test_a_sandbox_outlasts_its_lease_and_a_cut_while_its_client_lives(engine, server, proxy):
    via = server.target("root-dash", port=proxy.port)
    async with sandline.connect(engine.new() + "&keepalive=3&lease=6", via=via) as box:
        await box.write_file("/tmp/kept", "yes")
        async with box.spawn("sleep 300") as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        assert await sh(box, "sleep 8; cat /tmp/kept") == "yes"


async def orphan(engine, target):
    """Kill a client and its reaper, as when their whole cgroup is killed."""
    before = set(engine.leftovers())
    async with client(target) as process:
        names = sorted(set(engine.leftovers()) - before)
        process.send_signal(signal.SIGSTOP)
        helpers = processes_naming(f"keeps-{names[-1][:25]}")
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in helpers:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
    return names


async def test_a_container_ends_even_without_its_reaper(engine):
    [name] = await orphan(engine, engine.new())
    await until(lambda: name not in engine("ps", "--format={{.Names}}"))
    assert prune(engine) == [f"removed container {name}"]


@pytest.mark.both_engines
async def test_prune_takes_only_what_is_ours_and_abandoned(engine, target):
    async with sandline.connect(target) as box:
        live = engine.leftovers()
        dead = await orphan(engine, target)
        # A container from an image that was committed from one of ours has our labels.
        with engine.container(f"--label=sandline.sandbox={dead[0][:25]}") as foreign:
            listed = prune(engine, "--dry-run")
            assert sorted(line.split()[-1] for line in listed) == dead
            assert engine.leftovers() == sorted(live + dead)
            assert prune(engine) == [line.replace("would remove", "removed") for line in listed]
            assert engine.leftovers() == live
            assert prune(engine) == ["nothing to remove"]
            engine("exec", foreign, "true")
        await sh(box, "true")


async def test_prune_spares_another_machines_sandbox_until_it_has_stopped(engine):
    name = "sandline-0123456789abcdef"
    labels = [f"sandline.sandbox={name}", "sandline.host=elsewhere", "sandline.created=9999999999"]
    engine("run", "-d", f"--name={name}", *(f"--label={x}" for x in labels), IMAGE, "sleep", "99")
    assert prune(engine) == ["nothing to remove"]
    engine("stop", "-t", "0", name)
    assert prune(engine) == [f"removed container {name}"]


def test_prune_tries_each_engine_and_needs_only_one(docker, path_without_engines, tmp_path):
    def run(*flags, **env):
        command = [SANDLINE, "prune", *flags]
        env["TMPDIR"] = str(tmp_path)  # where it looks for snapshots of namespaces
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    for flags, advice in [
        (("--on=podman:",), "podman"),
        (("--on=local",), "--on docker:"),
        (("--on=",), "target"),
    ]:
        refused = run(*flags)
        assert (refused.returncode, refused.stderr.count("\n")) == (125, 1)
        assert advice in refused.stderr
    (tmp_path / "docker").symlink_to(docker.command[-1])
    result = run(PATH=f"{tmp_path}:{os.environ['PATH']}", **docker.variables)
    assert (result.returncode, result.stdout) == (0, "nothing to remove\n")
    assert "skipped an engine" in result.stderr


async def test_prune_removes_unused_images_on_request(engine, tmp_path):
    def built():
        return set(engine("images", "--format={{.Tag}}", "localhost/sandline-build").split())

    async with sandline.connect(engine.new(f"build={write_context(tmp_path / 'a')}")):
        pass
    older = built()
    async with sandline.connect(engine.new(f"build={write_context(tmp_path / 'b')}")):
        used = built() - older
        prune(engine)
        assert built() == older | used
        prune(engine, "--images")
        assert built() == used
    engine("image", "inspect", IMAGE)


async def test_prune_spares_the_image_of_a_client_that_is_connecting(engine, spy, tmp_path):
    pruning = shlex.join(
        [str(SANDLINE), "prune", "--images", f"--on={engine.brand}:?{engine.query}"]
    )
    spy.intercept(f'[ "$1" != create ] || {pruning} >&2 </dev/null || exit')
    async with sandline.connect(spy.new(f"build={write_context(tmp_path / 'context')}")) as box:
        assert await sh(box, "cat /stamp")


@counts(8, 50)
@pytest.mark.parametrize("cancel_half", [False, True])
@pytest.mark.both_engines
async def test_many_at_once_cause_one_build_and_leave_nothing(
    engine, spy, tmp_path, count, cancel_half
):
    cancelled = count // 2 if cancel_half else 0
    target = spy.new(f"build={write_context(tmp_path / 'context')}&connect_timeout=300")

    async def use(number):
        async with sandline.connect(target) as box:
            await box.write_file("/tmp/number", str(number))
            return int(await sh(box, "cat /tmp/number"))

    async def cancel_after(task, size):
        """A moment is a size of the log of the engine's calls, whatever the machine's speed."""
        await until(lambda: task.done() or spy.log.stat().st_size > size, limit=600)
        task.cancel()

    tasks = [asyncio.create_task(use(number)) for number in range(count)]
    moments = random.Random(0).sample(range(2000 * count), cancelled)
    await asyncio.gather(*map(cancel_after, tasks, moments), asyncio.wait(tasks))
    assert [task.result() for task in tasks[cancelled:]] == list(range(cancelled, count))
    assert all(task.cancelled() or task.result() < cancelled for task in tasks[:cancelled])
    assert sum(task.cancelled() for task in tasks) >= cancelled // 2
    assert spy.count("build") == 1 or cancelled  # if the builder is cancelled, another takes over
    assert engine.leftovers() == []
    await until(lambda: not processes_naming(os.environ["TMPDIR"]))
    assert not processes_naming(str(spy.log.with_suffix("")))


def test_a_process_that_got_the_id_of_podmans_dead_server_is_spared(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "api.pid").write_text(f"{bystander.pid}\n")
        subprocess.run(["sh", "-c", script("remove") + '\nstop_api "$0"', tmp_path], check=True)
    assert bystander.returncode == 0
    assert not list(tmp_path.iterdir())
