"""The soak can fail: each of these sandboxes is `local` with one fault, which it has to name."""

import asyncio
import hashlib
import os
import subprocess
from contextlib import ExitStack, asynccontextmanager

import pytest

import sandline
from tests.soak.lanes import Lane
from tests.soak.rounds import Soak


class Honest:
    def __init__(self, box, home, later):
        self.box, self.home, self.later = box, home, later

    def __getattr__(self, name):
        return getattr(self.box, name)


class AddsAByte(Honest):
    async def read_file(self, path):
        return await self.box.read_file(path) + b"\n"


class OnlyClaimsToWrite(Honest):
    async def write_file(self, path, data):
        digest = hashlib.sha256(data).hexdigest()
        return sandline.Receipt(size=len(data), sha256=digest, atomic=True)


class TearsAFile(Honest):
    async def write_file(self, path, data):
        await self.box.write_file(path, b"half of it")
        raise sandline.ConnectionLost("as if cut")


class RunsTwice(Honest):
    async def run(self, command, **settings):
        await self.box.run(command, **settings)
        return await self.box.run(command, **settings)


class InventsALoss(Honest):
    async def read_file(self, path):
        raise sandline.ConnectionLost("for no reason")


class Hangs(Honest):
    async def read_file(self, path):
        await asyncio.Event().wait()


class LeavesAFile(Honest):
    async def read_file(self, path):
        (path.parent / ".sandline-0").touch()
        return await self.box.read_file(path)


class LeavesAProcess(Honest):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        child = subprocess.Popen(["sleep", "9999"], env={"HOME": self.home})
        self.later.enter_context(child)
        self.later.callback(child.kill)


class LeavesAProcessWithOnlyItsTag(Honest):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        tag = {"SANDLINE_0123456789abcdef": "launcher"}
        for seconds, env in [("9999", tag | {"HOME": self.home}), ("8888", tag)]:
            child = self.later.enter_context(subprocess.Popen(["sleep", seconds], env=env))
            self.later.callback(child.kill)


class LeavesADescriptor(Honest):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.later.callback(os.close, os.open("/dev/zero", os.O_RDONLY))


class LeavesATask(Honest):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.later.callback(asyncio.create_task(asyncio.Event().wait()).cancel)


async def _failures(kind, directory, **limits):
    home, disk = directory / "home", directory / "disk"
    home.mkdir()
    disk.mkdir()

    @asynccontextmanager
    async def open(rate):
        async with sandline.connect("local") as box:
            yield kind(box, home, later), None

    soak = Soak(seed=1, **limits)
    with ExitStack() as later:
        await soak.run([Lane("faulty", home, (disk, disk), open)], 30)
    return "\n".join(soak.failures)


async def test_an_honest_sandbox_passes(tmp_path):
    assert await _failures(Honest, tmp_path) == ""


@pytest.mark.parametrize(
    ("kind", "finding"),
    [
        (AddsAByte, "wrong bytes in a file that was read"),
        (OnlyClaimsToWrite, "wrong bytes in a file reported as written"),
        (TearsAFile, "torn file"),
        (RunsTwice, "it ran twice"),
        (InventsALoss, "for no reason"),
        (LeavesAFile, ".sandline-0"),
        (LeavesAProcess, "sleep 9999"),
        (LeavesAProcessWithOnlyItsTag, "sleep 8888"),
        (LeavesADescriptor, "/dev/zero"),
        (LeavesATask, "Event.wait"),
    ],
)
async def test_a_fault_is_found(tmp_path, kind, finding):
    failures = await _failures(kind, tmp_path, tidy_seconds=0)
    assert finding in failures
    assert failures.startswith("seed 1")


async def test_a_hang_is_found(tmp_path):
    assert "(read, no fault): it hung" in await _failures(
        Hangs, tmp_path, hang_seconds=2, tidy_seconds=0
    )
