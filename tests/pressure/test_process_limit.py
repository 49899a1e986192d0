"""A container that has few processes left, or none."""

import pytest

import sandline
from tests.pressure.support import bounded
from tests.support.processes import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]

THREE_SLEEPS = "for i in 1 2 3; do sleep 90 >/dev/null 2>&1 & done"
STORM = "i=0; while [ $((i += 1)) -le 150 ]; do sleep 90 & done"


@pytest.mark.parametrize("free", [0, 1, 2, 3])
async def test_input_arrives_or_the_call_raises(debian, free):
    container = debian()
    async with container.connect() as box:
        await container.leave_free(free)
        try:
            result = await bounded(box.run(["cat"], input=b"hello\n"))
        except sandline.SandlineError:
            pass
        else:
            assert (result.returncode, result.stdout) == (0, b"hello\n")
        container.set_limit(100)
        assert (await bounded(box.run(["cat"], input=b"again"))).stdout == b"again"


async def test_end_processes_needs_no_free_process(debian):
    container = debian()
    async with container.connect() as box:
        for free in (3, 2, 1, 0):
            await box.run(THREE_SLEEPS, check=True)
            await until(lambda: container.sleepers() == 3)
            await container.leave_free(free)
            await bounded(box.end_processes())
            assert container.sleepers() == 0, f"with {free} free"
            container.set_limit(100)


async def test_closing_needs_no_free_process(debian):
    container = debian()

    async def use():
        async with container.connect() as box:
            await box.run(THREE_SLEEPS, check=True)
            await until(lambda: container.sleepers() == 3)
            await container.leave_free(0)

    await bounded(use())
    assert container.sleepers() == 0


async def test_end_processes_after_a_fork_storm(debian):
    container = debian()
    async with container.connect() as box:
        await container.leave_free(70)
        await bounded(box.run(STORM))
        await until(lambda: container.sleepers() > 50)
        await bounded(box.end_processes())
        assert container.sleepers() == 0
        assert (await bounded(box.run("echo next"))).stdout == b"next\n"


async def test_a_timeout_ends_a_fork_storm(debian, launcher):
    # The subshell frees one process. The sh launcher may take it, and then the command exits.
    rest = "sleep 90; :" if launcher == "python" else "exec sleep 90"
    container = debian()
    async with container.connect() as box:
        await container.leave_free(70)
        with pytest.raises(sandline.CommandTimeout):
            await bounded(box.run(f"({STORM}); {rest}", timeout=1))
        assert container.sleepers() == 0
