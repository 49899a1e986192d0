"""Under gVisor, where no process can be marked by its limit on file locks.

Debian 12's runsc, of 2022, also has no subreapers, so only the sh launcher runs there.
"""

import pytest

import sandline
from tests.support import gvisor
from tests.support.contract import part_of_the_contract

pytestmark = pytest.mark.slow

# It has no parent, no variables and a session of its own.
DAEMON = "(env -i setsid sleep 41 &); until pgrep -fx 'sleep 41' >/dev/null; do :; done; echo up"
UNTRACED = r"may still be running.*end_processes"


@pytest.fixture(
    scope="module",
    params=[
        "runsc sh",
        "runsc-2024 python",
        pytest.param("runsc-2024 sh", marks=pytest.mark.matrix),
    ],
)
def target(request):
    program, launcher = request.param.split()
    with gvisor.sandbox(program) as target:
        yield f"{target}&launcher={launcher}"


@pytest.fixture
async def box(target):
    async with sandline.connect(target) as box:
        yield box


async def has_daemon(box):
    return {0: True, 1: False}[(await box.run(["pgrep", "-fx", "sleep 41"])).returncode]


async def time_out(box):
    with pytest.raises(sandline.CommandTimeout):
        await box.run(f"{DAEMON}; sleep 30", timeout=1.5)


async def terminate(box):
    async with box.spawn(f"{DAEMON}; sleep 30") as process:
        assert await process.stdout.readline() == b"up\n"
        await process.terminate()


@pytest.mark.parametrize("end", [time_out, terminate])
async def test_a_daemon_is_ended_or_reported(box, end):
    if box.launcher == "python":
        await end(box)
    else:
        with pytest.raises(sandline.SandlineError, match=UNTRACED):
            await end(box)
        assert await has_daemon(box)
        await box.end_processes()
    assert not await has_daemon(box)


async def test_closing_ends_its_own_daemon_and_no_other(box, target):
    async with sandline.connect(target) as other:
        await other.run(DAEMON, check=True)
    assert not await has_daemon(box)
    await box.run(DAEMON, check=True)
    async with sandline.connect(target) as other:
        await other.run("true")
    assert await has_daemon(box)


async def test_other_commands_processes_are_neither_ended_nor_reported(box):
    await box.run(f"{DAEMON}; sleep 0.1", check=True)  # start times are in hundredths of a second
    async with (
        box.spawn("sleep 30") as first,
        box.spawn("(env -i sleep 42 &); echo up; exec env -i sleep 43") as second,
    ):
        assert await second.stdout.readline() == b"up\n"
        await first.terminate()
        assert (await box.run("pgrep -cfx '(env -i )?sleep 4[123]'")).stdout == b"3\n"


async def test_a_command_outlasts_several_heartbeats(target):
    async with sandline.connect(f"{target}&keepalive=1") as box:
        assert (await box.run("sleep 3.2; echo done")).stdout == b"done\n"


async def test_without_subreapers_the_sh_launcher_is_chosen():
    with gvisor.sandbox("runsc") as target:
        async with sandline.connect(target) as box:
            assert box.launcher == "sh"
        with pytest.raises(sandline.ConnectFailed, match="adopt orphans"):
            async with sandline.connect(f"{target}&launcher=python"):
                pass


@pytest.mark.matrix
class TestContract(part_of_the_contract("W5", "W6", "W7_output")):
    @pytest.fixture(scope="class", params=["python", "sh"])
    @classmethod
    def target(cls, request):
        with gvisor.sandbox("runsc-2024") as target:
            yield f"{target}&launcher={request.param}"
