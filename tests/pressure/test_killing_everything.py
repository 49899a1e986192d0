"""In a sandbox that Sandline made, no signal from a command can cost the connection."""

import asyncio

import pytest

import sandline
from tests.support.containers import IMAGE
from tests.support.programs import need

SCRIPTS = {
    "kill -9 -1; echo done": (0, b"done\n"),
    "kill -STOP -1; echo done": (0, b"done\n"),
    "kill -9 1; kill -STOP $PPID; kill $PPID; echo done": (0, b"done\n"),
    "echo first; kill -9 -1; kill -9 $$": (137, b"first\n"),
    "kill -9 -1; head -c 6000000 /dev/zero; kill -9 -1": (0, bytes(6_000_000)),
}


@pytest.fixture(
    params=[
        "namespace",
        pytest.param("docker", marks=pytest.mark.slow),
        pytest.param("podman", marks=pytest.mark.slow),
    ]
)
async def box(request):
    if request.param == "namespace":
        target = need("bwrap") and "namespace:"
    else:  # BusyBox, so with the lent interpreter
        target = request.getfixturevalue(request.param).new(f"image={IMAGE}&pids=100")
    async with sandline.connect(target) as opened:
        assert opened.launcher == "python"
        yield opened


async def test_killing_every_process_is_an_ordinary_result(box):
    for script, expected in SCRIPTS.items():
        result = await box.run(script, timeout=30)
        assert (result.returncode, result.stdout) == expected, script


async def test_other_calls_get_their_true_results(box):
    data = bytes(range(256)) * 40_000
    async with box.spawn("echo up; exec sleep 300") as victim:
        await victim.stdout.readline()
        await asyncio.gather(box.write_file("/tmp/file", data), box.run("kill -9 -1"))
        assert await victim.wait() == 137
    assert await box.read_file("/tmp/file") == data


async def test_a_command_that_keeps_killing_times_out(box):
    with pytest.raises(sandline.CommandTimeout):
        await box.run("while :; do kill -9 -1; done", timeout=1)
    assert (await box.run("echo next")).stdout == b"next\n"


@pytest.mark.slow
async def test_another_user_is_served_as_the_engine_would_and_may_kill_too(docker):
    async with sandline.connect(docker.new()) as box:
        for user, expected in {"nobody": "65534 65534", "12:34": "12 34", "56": "56 0"}.items():
            result = await box.run("kill -9 -1; echo $(id -u) $(id -g)", user=user)
            assert result.stdout.decode() == f"{expected}\n"
