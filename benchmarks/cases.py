"""The work that is timed. Each case takes the connected peers and returns a `Row`."""

import asyncio
import compileall
import io
import os
import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import sandline
from benchmarks.clients import openssh_connecting_far, openssh_large_near, openssh_short_near
from benchmarks.measure import Row, expect
from benchmarks.peers import program
from benchmarks.snapshots import snapshot_copy
from benchmarks.startup import startup_run, startup_version
from benchmarks.terminal import terminal_daytona, terminal_input, terminal_output
from benchmarks.workspace import forwarding_near, session_far, session_near

MIB = 1 << 20
SMALL = random.Random(0).randbytes(4096)


async def _stdout(call):
    return (await call).stdout


def _check_small_write(peers):
    def check(_):
        assert (peers.home / "small").read_bytes() == SMALL
        (peers.home / "small").write_bytes(b"old")

    return check


async def short_command_far(far):
    def fabric():
        return far.fabric.run("/bin/echo", hide=True, in_stream=False).stdout.encode()

    contenders = {
        "sandline": lambda: _stdout(far.box.run(["/bin/echo"])),
        "asyncssh": lambda: _stdout(far.asyncssh.run("/bin/echo", encoding=None)),
        "Fabric": lambda: asyncio.to_thread(fabric),
        "ssh with ControlMaster": lambda: far.ssh("/bin/echo"),
    }
    row = Row("short command, 50 ms", 0.52)
    return await row.race(contenders, 3, calls=10, between=expect(b"\n"))


async def small_write_far(far):
    async def sftp():
        async with far.sftp.open("small", "wb") as file:
            await file.write(SMALL)

    contenders = {
        "sandline": lambda: far.box.write_file("small", SMALL),
        "asyncssh": lambda: far.asyncssh.run("cat >small", input=SMALL, encoding=None),
        "SFTP": sftp,
        "Fabric": lambda: asyncio.to_thread(far.fabric.put, io.BytesIO(SMALL), "small"),
        "ssh with ControlMaster": lambda: far.ssh("cat >small", input=SMALL),
    }
    row = Row("verified 4 KiB write, 50 ms", 0.38, against="asyncssh")
    return await row.race(contenders, 3, calls=5, between=_check_small_write(far))


async def small_read_far(far):
    async def sftp():
        async with far.sftp.open("small", "rb") as file:
            return await file.read()

    def fabric():
        far.fabric.get("small", copy := io.BytesIO())
        return copy.getvalue()

    await far.box.write_file("small", SMALL)
    contenders = {
        "sandline": lambda: far.box.read_file("small"),
        "asyncssh": lambda: _stdout(far.asyncssh.run("cat small", encoding=None)),
        "SFTP": sftp,
        "Fabric": lambda: asyncio.to_thread(fabric),
        "ssh with ControlMaster": lambda: far.ssh("cat small"),
    }
    row = Row("verified 4 KiB read, 50 ms", 0.6)
    return await row.race(contenders, 3, calls=5, between=expect(SMALL))


async def connecting_far(far):
    async def ours():
        async with sandline.connect(far.target) as box:
            return await _stdout(box.run(["/bin/echo"]))

    async def theirs():
        async with far.dial() as connection:
            return await _stdout(connection.run("/bin/echo", encoding=None))

    row = Row("connect, one command and close, 50 ms", 1.4)
    return await row.race({"sandline": ours, "asyncssh": theirs}, 9, between=expect(b"\n"))


async def tree_far(far, peer="scp -r", goal=0.1, rounds=1):
    """Once by default, since scp takes minutes."""

    def check(_):
        assert sum(len(files) for _, _, files in os.walk(far.home / "tree")) == 2000
        shutil.rmtree(far.home / "tree")

    with tempfile.TemporaryDirectory() as tree:
        for number in range(2000):
            path = Path(tree, f"{number % 20}/{number}")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(SMALL[:1024])
        contenders = {
            "sandline": lambda: far.box.upload(tree, "tree"),
            peer: lambda: far.copiers[peer](tree, "tree"),
        }
        row = Row("a tree of 2,000 small files, 50 ms", goal)
        return await row.race(contenders, rounds, warm_up=0, between=check)


async def tar_far(far):
    return await tree_far(far, "tar into ssh", None, rounds=9)


async def short_command_near(near, work="short command, loopback", goal=0.8, calls=1):
    contenders = {
        "sandline": lambda: _stdout(near.box.run(["/bin/echo"])),
        "asyncssh": lambda: _stdout(near.asyncssh.run("/bin/echo", encoding=None)),
    }
    return await Row(work, goal).race(contenders, 1000 // calls, calls=calls, between=expect(b"\n"))


async def short_commands_back_to_back(near):
    """With no pause, a shell's getting ready for the next command competes for the cores."""
    return await short_command_near(near, "short commands back to back, loopback", 0.45, calls=50)


async def small_write_near(near):
    contenders = {
        "sandline": lambda: near.box.write_file("small", SMALL),
        "asyncssh": lambda: near.asyncssh.run("cat >small", input=SMALL, encoding=None),
    }
    row = Row("verified 4 KiB write, loopback", 0.3)
    return await row.race(contenders, 20, calls=50, between=_check_small_write(near))


async def large_stdout_near(near, peer="asyncssh", goal=0.8):
    command = f"head -c {256 * MIB} /dev/zero"

    async def count(stream):
        size = 0
        while chunk := await stream.read(MIB):
            size += len(chunk)
        return size

    async def ours():
        async with near.box.spawn(command) as process:
            return await count(process.stdout)

    async def theirs():
        async with near.connections[peer].create_process(command, encoding=None) as process:
            return await count(process.stdout)

    row = Row("256 MiB of stdout, loopback", goal)
    contenders = {"sandline": ours, peer: theirs}
    return await row.race(contenders, 7, between=expect(256 * MIB))


async def large_write_near(near, peer="asyncssh", goal=1.0):
    data = random.Random(0).randbytes(64 * MIB)

    def check(_):
        assert (near.home / "large").stat().st_size == len(data)
        (near.home / "large").unlink()

    contenders = {
        "sandline": lambda: near.box.write_file("large", data),
        peer: lambda: near.connections[peer].run("cat >large", input=data, encoding=None),
    }
    row = Row("verified 64 MiB write, loopback", goal)
    return await row.race(contenders, 9, between=check)


async def large_stdout_tuned(near):
    return await large_stdout_near(near, "tuned asyncssh", None)


async def large_write_tuned(near):
    return await large_write_near(near, "tuned asyncssh", None)


async def _with_and_without_resume(near, work, call, turns, calls=1):
    async with (
        sandline.connect(near.target, options={"resume": 300}) as resuming,
        sandline.connect(near.target) as plain,
    ):
        contenders = {"sandline": lambda: call(resuming), "without resume": lambda: call(plain)}
        return await Row(f"{work} with resume, loopback", 1.05).race(contenders, turns, calls=calls)


async def resume_short_near(near):
    return await _with_and_without_resume(
        near, "short commands", lambda box: box.run(["/bin/echo"], check=True), 40, calls=50
    )


async def resume_large_near(near):
    data = random.Random(0).randbytes(32 * MIB)
    return await _with_and_without_resume(
        near, "32 MiB through cat", lambda box: box.run(["cat"], input=data, check=True), 21
    )


async def short_command_local():
    async with sandline.connect("local") as box:
        contenders = {
            "sandline": lambda: _stdout(box.run(["/bin/echo"])),
            "asyncio subprocess": lambda: program("/bin/echo"),
        }
        row = Row("short command on local", 1.2)
        return await row.race(contenders, 20, calls=50, between=expect(b"\n"))


async def importing():
    imports = {
        "sandline": "from sandline import connect",
        "its dependencies": "import asyncio, pluggy; from pydantic import BaseModel",
    }
    timer = "import time; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
    row = Row("from sandline import connect", 1.5)
    compileall.compile_dir(Path(sandline.__file__).parent, quiet=1)  # as installing does
    # Timed inside each interpreter, so that its own start-up flatters neither.
    times = {name: [] for name in imports}
    for _ in range(41):
        for name, statement in imports.items():
            times[name].append(float(await program(sys.executable, "-c", timer.format(statement))))
    row.seconds = {name: statistics.median(values) for name, values in times.items()}
    return row


FAR = [
    short_command_far,
    small_write_far,
    small_read_far,
    connecting_far,
    tree_far,
    tar_far,
    session_far,
    openssh_connecting_far,
]
NEAR = [
    short_command_near,
    short_commands_back_to_back,
    small_write_near,
    large_stdout_near,
    large_stdout_tuned,
    large_write_near,
    large_write_tuned,
    resume_short_near,
    resume_large_near,
    session_near,
    forwarding_near,
    openssh_short_near,
    openssh_large_near,
]
ALONE = [short_command_local, importing, terminal_output, terminal_input, terminal_daytona]
ALONE += [snapshot_copy, startup_version, startup_run]
