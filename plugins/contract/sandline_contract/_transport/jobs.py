"""C6: jobs, which outlive their client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import pytest

import sandline
from sandline_contract._data import KIB, MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test, eventually
from sandline_contract._skips import not_supported

_EXPIRY = 600
"""Short, in case a test is killed before it has removed its job."""
_AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"
_CLIENT = f"""
async def main(box, script, scratch):
    print((await box.start(script, cwd=scratch, expiry={_EXPIRY})).id, flush=True)
    await box.run("echo $$ >pid; exec sleep 300", cwd=scratch)
"""


@asynccontextmanager
async def _removing(rig: Rig, name: str) -> AsyncIterator[str]:
    try:
        yield name
    finally:
        with suppress(sandline.InvalidRequest):
            await rig.box.remove_job(name)


@asynccontextmanager
async def _job(rig: Rig, script: str, **more: Any) -> AsyncIterator[str]:
    rig.need("jobs")
    more.setdefault("expiry", _EXPIRY)
    job = await rig.box.start(script, cwd=rig.dir, **more)
    async with _removing(rig, job.id) as name:
        yield name


async def _listed(rig: Rig, name: str) -> sandline.Job | None:
    return next((job for job in await rig.box.jobs() if job.id == name), None)


async def _need_a_lasting_machine(rig: Rig) -> None:
    rig.need("jobs")
    async with rig.connect() as probe:
        await rig.need_same_machine(probe)


async def _finish_and_check(rig: Rig, name: str) -> None:
    job = await _listed(rig, name)
    assert job and job.returncode is None, f"a running job is listed as {job!r}"  # noqa: PT018
    async with rig.box.attach(name) as process:
        assert await process.stdout.readline() == b"before\n"
        await rig.sh(": >go")
        assert (await process.stdout.read(), await process.wait()) == (b"after\n", 3)


class Jobs:
    @contract_test
    async def test_C6_a_job_outlives_closing(self, rig: Rig) -> None:
        await _need_a_lasting_machine(rig)
        async with rig.connect() as box:
            script = f"echo before; {_AWAIT_GO}; echo after; exit 3"
            job = await box.start(script, cwd=rig.dir, expiry=_EXPIRY)
            with suppress(sandline.Unsupported):
                await box.end_processes()
        async with _removing(rig, job.id):
            await _finish_and_check(rig, job.id)

    @contract_test
    async def test_C6_a_job_outlives_a_killed_client(self, rig: Rig) -> None:
        await _need_a_lasting_machine(rig)
        script = f"echo before; {_AWAIT_GO}; echo after; exit 3"
        # Once the client's own command is gone, the sandbox has cleaned up after the client.
        async with rig.client(_CLIENT, script, rig.dir) as client:
            assert client.stdout
            name = (await client.stdout.readline()).decode().strip()
            await rig.wait_for_file("pid")
        async with _removing(rig, name):
            await rig.wait_until_dead([await rig.sh("cat pid")], rig.seconds("lease", 120) + 10)
            await _finish_and_check(rig, name)

    @contract_test
    async def test_C6_every_reader_gets_the_exact_output_and_status(self, rig: Rig) -> None:
        rig.need("jobs")
        await rig.box.write_file(rig.path("data"), data := random_bytes(6 * MIB))
        script = 'cat; cat data; printf %s "$WORD" >&2; kill -9 $$'
        async with _job(rig, script, env={"WORD": "a b"}) as name:
            for _ in range(2):
                async with rig.box.attach(name) as process:
                    assert await process.wait_status() == 137  # unread output does not block a job
                    assert await process.stderr.read() == b"a b"
                    assert_same(await process.stdout.read(), data)
            job = await _listed(rig, name)
        assert job
        assert (job.returncode, job.timed_out, job.stdout_dropped) == (137, False, 0)

    @contract_test
    async def test_C6_a_reader_is_told_exactly_what_was_not_kept(self, rig: Rig) -> None:
        rig.need("jobs")
        await rig.box.write_file(rig.path("data"), data := random_bytes(MIB))
        async with _job(rig, "cat data; tail -c 20480 data >&2", max_output=10 * KIB) as name:
            async with rig.box.attach(name) as process:
                assert await process.wait() == 0
            async with rig.box.attach(name) as process:
                with pytest.raises(sandline.OutputDropped) as caught:
                    await process.stdout.read(1)
                assert (caught.value.offset, caught.value.size) == (0, MIB - 10 * KIB)
                assert_same(await process.stdout.read(), data[-10 * KIB :])
                with pytest.raises(sandline.OutputDropped):
                    await process.stderr.read(1)
            job = await _listed(rig, name)
        assert job
        assert (job.stdout_dropped, job.stderr_dropped) == (MIB - 10 * KIB, 10 * KIB)

    @contract_test
    async def test_C6_jobs_are_listed_in_order_until_they_are_removed(self, rig: Rig) -> None:
        script = "setsid sleep 300 & echo $$ $! >>pids; echo >>ready{}; exec sleep 300"
        async with _job(rig, script.format(1)) as first, _job(rig, script.format(2)) as second:
            await rig.wait_for_file("ready1")
            await rig.wait_for_file("ready2")
            ours = [job for job in await rig.box.jobs() if job.id in (first, second)]
            assert [(job.id, job.command[-1]) for job in ours] == [
                (first, script.format(1)),
                (second, script.format(2)),
            ]
            pids = (await rig.sh("cat pids")).split()
            await rig.box.remove_job(first)
            assert (len(pids), len(await rig.alive(pids))) == (4, 2)
            assert not await _listed(rig, first)
            with pytest.raises(sandline.InvalidRequest):
                await rig.box.remove_job(first)

    @contract_test
    async def test_L3_a_job_runs_as_the_given_user(self, rig: Rig) -> None:
        rig.need("user")
        uid = await rig.sh("chmod 755 .; id -u nobody")
        try:
            async with _job(rig, "id -u", user="nobody") as name, rig.box.attach(name) as process:
                assert await process.stdout.read() == f"{uid}\n".encode()
        except sandline.Unsupported as error:
            not_supported(str(error))

    @contract_test
    async def test_C6_detaching_leaves_a_job_running_and_terminating_ends_its_tree(
        self, rig: Rig
    ) -> None:
        async with _job(rig, "setsid sleep 300 & echo $$ $!; exec sleep 300") as name:
            async with rig.box.attach(name) as process:
                pids = (await process.stdout.readline()).decode().split()
            async with rig.box.attach(name) as process:
                assert await rig.alive(pids) == pids
                await process.terminate()
                assert (await rig.alive(pids), await process.wait()) == ([], 143)

    @contract_test
    async def test_C6_a_job_that_times_out_is_no_success(self, rig: Rig) -> None:
        async with _job(rig, "trap 'exit 0' TERM; sleep 300 & wait", timeout=0.5) as name:
            with pytest.raises(sandline.CommandTimeout):
                async with rig.box.attach(name) as process:
                    await process.wait()
            job = await _listed(rig, name)
        assert job
        assert job.timed_out

    @contract_test
    async def test_C6_a_finished_job_expires_with_what_it_left(self, rig: Rig) -> None:
        async with _job(rig, "sleep 300 & echo $! >pid", expiry=0.2) as name:

            async def is_gone() -> bool:
                return not await _listed(rig, name)

            await eventually(is_gone, "the job to expire")
            await rig.wait_until_dead([await rig.sh("cat pid")])
            with pytest.raises(sandline.InvalidRequest):
                async with rig.box.attach(name):
                    pass
