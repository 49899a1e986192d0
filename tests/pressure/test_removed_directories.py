"""A command with a directory of its own runs, whichever other directory has gone."""

import asyncio
import tempfile
from pathlib import Path

import pytest

import sandline
from tests.pressure.support import bounded, connect
from tests.support.programs import need, need_root

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


@pytest.fixture
def doomed():
    """A directory to remove, in a place that every user can reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        (path := Path(name, "doomed")).mkdir()
        yield path


async def test_reconnecting_without_the_targets_directory(server, proxy, launcher, doomed):
    async with connect(server.target("root-dash", port=proxy.port, path=doomed), launcher) as box:
        doomed.rmdir()
        async with box.spawn("sleep 90", cwd="/") as process:
            proxy.cut()
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
        await bounded(box.run(["mkdir", str(doomed)], cwd="/", check=True))
        assert (await box.run("pwd")).stdout.decode() == f"{doomed}\n"


@pytest.mark.parametrize("scheme", ["ssh", "pty"])
async def test_another_user_without_the_targets_directory(server, launcher, doomed, scheme):
    need_root()
    target = server.target("root-dash", path=doomed) if scheme == "ssh" else f"pty:{doomed}"
    async with connect(target, launcher) as box:
        doomed.rmdir()
        result = await bounded(box.run("id -un; pwd", cwd="/tmp", user="nobody"))
        assert result.stdout == b"nobody\n/tmp\n"
        with pytest.raises(FileNotFoundError):
            await box.run("pwd", user="nobody")


@pytest.mark.parametrize("kind", ["container", "namespace"])
async def test_several_calls_without_the_clients_directory(
    request, launcher, doomed, monkeypatch, kind
):
    monkeypatch.chdir(doomed)
    if kind == "container":
        opening = request.getfixturevalue("debian")().connect()
    else:
        need("bwrap")
        opening = connect("namespace:", launcher)
    async with opening as box:
        doomed.rmdir()
        calls = [box.run("sleep 0.5; pwd", cwd="/tmp") for _ in range(4)]
        results = await bounded(asyncio.gather(*calls, return_exceptions=True))
        assert [getattr(result, "stdout", result) for result in results] == [b"/tmp\n"] * 4
