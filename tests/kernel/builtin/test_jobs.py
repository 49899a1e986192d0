"""What jobs promise beyond the contract, and their commands."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import sandline
from tests.support.plugins import SANDLINE, sandline_cli
from tests.support.processes import is_alive, until
from tests.support.programs import need, need_root


def socket_of(job):
    return Path(f"/tmp/.sandline-job-1-{job.id}")


@pytest.fixture
async def box(tmp_path):
    async with sandline.connect(f"local:{tmp_path}") as opened:
        yield opened


@pytest.fixture
async def start(box):
    """Starts a job, and removes it after the test."""
    names = []

    async def start(*arguments, **settings):
        names.append((job := await box.start(*arguments, **settings)).id)
        return job

    yield start
    for name in names:
        with suppress(sandline.SandlineError):
            await box.remove_job(name)


async def first_line(box, job):
    async with box.attach(job.id) as process:
        return await process.stdout.readline()


async def test_nothing_remains_of_a_removed_job(box, start):
    job = await start("setsid sleep 300 & echo $PPID $$ $!; wait")
    pids = (await first_line(box, job)).split()
    assert job == next(each for each in await box.jobs() if each.id == job.id)
    await box.remove_job(job.id)
    assert not socket_of(job).exists()
    assert not any(map(is_alive, pids[1:]))
    await until(lambda: not is_alive(pids[0]))


async def test_a_job_that_cannot_start_leaves_nothing(box, start, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: f"{os.getpid():012x}")
    with pytest.raises(FileNotFoundError, match="missing"):
        await box.start("true", cwd="missing")
    async with box.attach((await start(["no-such-program"])).id) as process:  # the id is free
        assert b"not found" in await process.stderr.read()
        assert await process.wait() == 127


async def test_a_cancelled_start_leaves_no_job(box, tmp_path):
    call = asyncio.create_task(box.start(["sleep", "300", str(tmp_path)]))
    await asyncio.sleep(0)  # lets the call send its request
    call.cancel()
    await asyncio.wait([call])
    assert not [job for job in await box.jobs() if str(tmp_path) in job.command]


async def test_a_slow_reader_is_told_of_each_gap_and_slows_nothing(box, start, tmp_path):
    (tmp_path / "data").write_bytes(data := os.urandom(20 << 20))
    job = await start("echo; until [ -e go ]; do sleep 0.02; done; cat data", max_output=1000)
    data, position, gaps = b"\n" + data, 0, []
    async with box.attach(job.id) as process:
        position += len(await process.stdout.readline())
        (tmp_path / "go").touch()
        assert await process.wait_status() == 0
        while position < len(data):
            try:
                chunk = await process.stdout.read(1 << 20)
            except sandline.OutputDropped as gap:
                gaps.append(gap.offset - position)
                position += gap.size
            else:
                is_right = chunk and data.startswith(chunk, position)
                assert is_right
                position += len(chunk)
        assert await process.stdout.read() == b""
    assert set(gaps) == {0}


async def test_a_reader_that_has_died_blocks_no_other(box, start):
    job = await start("head -c 10000000 /dev/zero; trap 'exit 9' USR1; echo >&2; sleep 300 & wait")
    with socket.socket(socket.AF_UNIX) as stuck:
        stuck.connect(str(socket_of(job)))
        stuck.sendall(b"stdout\n")
        async with box.attach(job.id) as process:
            await process.stderr.readline()
            with pytest.raises(sandline.StdinClosed, match="no input"):
                await process.stdin.write("x")
            await process.send_signal("USR1")
            assert (len(await process.stdout.read()), await process.wait()) == (10_000_000, 9)


async def test_a_killed_supervisor_gives_no_invented_status(box, start):
    job = await start("echo $PPID $$; exec sleep 300")
    async with box.attach(job.id) as process:
        supervisor, pid = (await process.stdout.readline()).split()
        os.kill(int(supervisor), signal.SIGKILL)
        for call in (process.stdout.read, process.wait_status):
            with pytest.raises(sandline.ConnectionLost, match="supervisor was killed"):
                await call()
    [listed] = [each for each in await box.jobs() if each.id == job.id]
    assert (listed.lost, listed.returncode) == (True, None)
    await box.remove_job(job.id)
    assert (socket_of(job).exists(), is_alive(pid)) == (False, False)


async def test_a_job_that_stops_its_supervisor_blocks_nobody(box, start):
    job = await start("echo $PPID; until [ -e go ]; do sleep 0.02; done")
    os.kill(int(await first_line(box, job)), signal.SIGSTOP)
    assert job.id in [each.id for each in await asyncio.wait_for(box.jobs(), 20)]


@pytest.mark.slow
async def test_a_job_whose_socket_was_deleted_comes_back(box, start):
    job = await start("echo here")
    socket_of(job).unlink()
    await until(socket_of(job).exists, 20)
    assert await first_line(box, job) == b"here\n"


async def test_reading_to_the_end_is_enough_to_learn_of_a_timeout(box, start):
    for _ in range(3):
        with pytest.raises(sandline.CommandTimeout):
            async with box.attach((await start("sleep 300", timeout=0.1)).id) as process:
                await process.stdout.read()


async def test_no_line_is_made_of_both_sides_of_a_gap(box, start, tmp_path):
    script = (
        "printf 'a\\nb'; until [ -e go ]; do sleep 0.02; done; head -c 20000000 /dev/zero; echo"
    )
    async with box.attach((await start(script, max_output=4)).id) as process:
        assert await process.stdout.readline() == b"a\n"
        (tmp_path / "go").touch()
        await process.wait_status()
        with pytest.raises(sandline.OutputDropped) as caught:
            await process.stdout.readline()
        assert 2 + len(caught.value.partial) == caught.value.offset
        assert caught.value.partial.startswith(b"b")
        assert await process.stdout.read(1) == b"\0"


@pytest.mark.parametrize("way", ["KILL", "STOP"])
async def test_a_job_outlives_the_launcher(server, way):
    async with sandline.connect(server.target("dash") + "&keepalive=1") as box:
        job = await box.start("echo $$; exec sleep 300")
        pid = await first_line(box, job)
        with pytest.raises(sandline.ConnectionLost):
            await box.run(f"kill -{way} $PPID; sleep 300")
        await box.run("true")
        assert is_alive(pid)
        await box.remove_job(job.id)


async def test_a_command_cannot_pass_for_a_job(box):
    script = "printf sandline-job >/proc/$$/comm; echo $$; sleep 300"
    async with box.spawn(["sh", "-c", 'setsid sh -c "$0" & sleep 300', script]) as process:
        pid = await process.stdout.readline()
    assert not is_alive(pid)


async def test_another_user_can_neither_see_nor_steer_a_job(server, box):
    need_root()
    async with sandline.connect(server.target("dash")) as owner:
        job = await owner.start("exec sleep 300", env={"SECRET": "hush-hush"})
        path = server.from_outside(socket_of(job))
        assert path.stat().st_mode & 0o077 == 0
        async with sandline.connect(server.target("root-dash")) as other:
            assert job.id not in [each.id for each in await other.jobs()]
            with pytest.raises(sandline.InvalidRequest, match="no job"):
                await other.remove_job(job.id)
        with socket.socket(socket.AF_UNIX) as root:  # whom no file mode stops
            root.connect(str(path))
            assert root.recv(1) == b""
        await owner.remove_job(job.id)


async def test_a_job_can_run_as_another_user(box, start):
    need_root()
    job = await start("id -un >/dev/stdout", user="nobody", cwd="/")
    assert await first_line(box, job) == b"nobody\n"


@pytest.mark.parametrize("name", ["", "../x", "0123456789ab", "a\0b", None])
async def test_a_wrong_id_is_refused(box, name):
    with pytest.raises(sandline.InvalidRequest, match="job"):
        async with box.attach(name):
            pass


@pytest.fixture
def detach():
    names = []

    def detach(*arguments):
        names.append(sandline_cli("run", "--detach", *arguments).stdout.decode().strip())
        return names[-1]

    yield detach
    assert sandline_cli("jobs", *(f"--remove={name}" for name in names)).returncode == 0


def test_detach_list_and_attach(detach):
    name = detach("--max-output=4", "echo 123456; echo oh >&2; exit 3 # \x1b[2J\n")
    sandline_cli("attach", name)  # waits for it to end
    result = sandline_cli("attach", name)
    assert (result.returncode, result.stdout) == (3, b"456\n")
    assert b"3 bytes of stdout were not kept" in result.stderr
    assert b"oh\n" in result.stderr
    [row] = [line for line in sandline_cli("jobs").stdout.decode().splitlines() if name in line]
    assert row.endswith("echo 123456; echo oh >&2; exit 3 # \\x1b[2J")
    listing = json.loads(sandline_cli("jobs", "--json").stdout)
    [job] = [each for each in listing["jobs"] if each["id"] == name]
    assert (listing["version"], job["returncode"], job["stdout_dropped"]) == (1, 3, 3)


def test_interrupting_attach_leaves_the_job_and_terminate_ends_it(detach):
    name = detach("echo $$; exec sleep 300")
    with subprocess.Popen([SANDLINE, "attach", name], stdout=subprocess.PIPE) as client:
        pid = client.stdout.readline()
        client.send_signal(signal.SIGINT)
    assert (client.returncode, is_alive(pid)) == (130, True)
    assert sandline_cli("attach", "--terminate", name).returncode == 143


def test_attach_reports_a_timeout(detach):
    assert sandline_cli("attach", detach("--timeout=0.1", "sleep 300")).returncode == 124


@pytest.mark.parametrize("has_workspace", [False, True])
def test_detaching_in_a_sandbox_that_ends_is_an_error(tmp_path, has_workspace):
    need("bwrap")
    target = f"namespace:{tmp_path if has_workspace else ''}"
    result = sandline_cli("run", "--detach", "--on", target, "sleep 300")
    assert (result.returncode, result.stdout) == (125, b"")
    assert b"a job ends with this sandbox" in result.stderr
