"""SFTP: whole uploads, exact answers, and nothing beyond the sandbox."""

import os
import random
import stat
import struct

import asyncssh
import pytest
from asyncssh import FXF_CREAT, FXF_READ, FXF_WRITE, SFTPAttrs

from sandline_ssh._serve import files
from tests.support.processes import until
from tests.support.programs import need
from tests.support.serve import serving, serving_target

NAMES = [b"-", b"-rf", b"*", b".hidden", b"..two", b"a b", b"\nline\n", b"\xff'\"$(x)\\", b"..."]


async def put(sftp, path, data, **settings):
    async with sftp.open(path, "wb", **settings) as file:
        await file.write(data)


def test_every_default_that_could_reach_the_servers_disk_is_replaced():
    harmless = {"channel", "connection", "env", "logger", "convert_attrs", "format_longname"}
    inherited = {name for name in vars(asyncssh.SFTPServer) if not name.startswith("_")}
    assert inherited - set(vars(files.Files)) == harmless


async def test_any_name_is_only_a_name(tools, work):
    for name in NAMES:
        await put(tools, name, name)
    assert sorted(os.listdir(bytes(work))) == sorted(NAMES)
    listed = {entry.filename: entry.attrs.size for entry in await tools.readdir(b".")}
    assert listed.keys() == {b".", b"..", *NAMES}
    for name in NAMES:
        assert listed[name] == len(name)
        assert await tools.realpath(name) == bytes(work) + b"/" + name
        await tools.symlink(name, b"link")
        assert await tools.readlink(b"link") == name
        async with tools.open(b"link", "rb") as file:
            assert await file.read() == name
        await tools.posix_rename(name, b"link")
        await tools.remove(b"link")
    assert not os.listdir(work)


async def test_attributes_are_set_and_read(tools, work):
    umask = os.umask(0)
    os.umask(umask)
    await tools.mkdir("d", SFTPAttrs(permissions=0o770))
    await put(tools, "d/f", b"0123456789", attrs=SFTPAttrs(permissions=0o662))
    assert stat.S_IMODE((work / "d").stat().st_mode) == 0o770 & ~umask
    assert stat.S_IMODE((work / "d/f").stat().st_mode) == 0o662 & ~umask

    owner = (12, 34) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    wanted = SFTPAttrs(size=4, uid=owner[0], gid=owner[1], permissions=0o4751, atime=5, mtime=6)
    await tools.setstat("d/f", wanted)
    await tools.symlink("f", "d/link")
    await tools.setstat("d/link", SFTPAttrs(atime=7, mtime=8), follow_symlinks=False)
    real, told = (work / "d/f").stat(), await tools.stat("d/link")
    expected = (stat.S_IFREG | 0o4751, 4, *owner, 5, 6)
    assert (real.st_mode, real.st_size, real.st_uid, real.st_gid, *real[7:9]) == expected
    assert (told.permissions, told.size, told.uid, told.gid, told.atime, told.mtime) == expected
    assert (await tools.lstat("d/link")).mtime == 8
    assert (await tools.statvfs(".")).blocks == os.statvfs(work).f_blocks


async def test_failures_say_what_happened_and_change_nothing(tools, work):
    (work / "d").mkdir()
    (work / "d/f").write_text("kept")
    (work / "locked").write_text("kept")
    (work / "locked").chmod(0o444)
    os.mkfifo(work / "fifo")
    for complaint, call, *arguments in [
        ("No such file", tools.stat, "missing"),
        ("No such file", tools.remove, "missing"),
        ("No such file", tools.readdir, "missing"),
        ("No such file", tools.readlink, "missing"),
        ("No such file", tools.realpath, "missing/deeper/f"),
        ("No such file", tools.truncate, "missing", 0),
        ("No such file", tools.rename, "missing", "other"),
        ("No such file", tools.open, "missing", "r+b"),
        ("No such file", tools.open, "missing/f", "wb"),
        ("Not a directory", tools.open, "d/f/g", "wb"),
        ("Not a directory", tools.readdir, "d/f"),
        ("Is a directory", tools.open, "d", "rb"),
        ("Is a directory", tools.remove, "d"),
        ("(?i)directory", tools.posix_rename, "locked", "d"),
        ("not empty", tools.rmdir, "d"),
        ("File exists", tools.mkdir, "d"),
        ("File exists", tools.open, "d/f", "xb"),
        ("File exists", tools.rename, "locked", "d/f"),
        ("File exists", tools.symlink, "locked", "d"),
        ("Permission denied", tools.open, "locked", "wb"),
        ("Not a regular file", tools.open, "fifo", "rb"),
        ("NUL", tools.stat, "a\0b"),
    ]:
        with pytest.raises(asyncssh.SFTPError, match=complaint):
            await call(*arguments)
    assert sorted(path.name for path in work.rglob("*")) == ["d", "f", "fifo", "locked"]
    assert (work / "d/f").read_text() == (work / "locked").read_text() == "kept"


async def test_a_large_directory_is_listed_whole(sftp, work):
    names = [f"{number:0200}" for number in range(1500)]
    for name in names:
        (work / name).touch()
    assert sorted(await sftp.listdir()) == [".", "..", *names]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
async def test_reads_writes_and_truncations_in_any_order_match_a_real_file(sftp, work, seed):
    chance = random.Random(seed)
    for _ in range(8):
        old = chance.randbytes(chance.choice([0, 10, 100]))
        for name in ("f", "model"):
            (work / name).write_bytes(old)
        async with sftp.open("f", FXF_READ | FXF_WRITE, encoding=None) as file:
            with (work / "model").open("r+b", buffering=0) as model:
                for action in chance.choices(["write", "write", "truncate", "read"], k=4):
                    offset = model.seek(chance.choice([0, 0, 5, 20, 150]))
                    if action == "write":
                        data = chance.randbytes(chance.randrange(1, 30))
                        assert await file.write(data, offset) == model.write(data)
                    elif action == "truncate":
                        await file.truncate(model.truncate(offset))
                    else:
                        assert await file.read(40, offset) == model.read(40)
                    assert (await file.stat()).size == (work / "model").stat().st_size
            assert (work / "f").read_bytes() == old
        assert (work / "f").read_bytes() == (work / "model").read_bytes()


async def test_an_upload_is_seen_by_its_own_session_and_lands_at_close(sftp, work, spool):
    async with sftp.open("f", "wb") as file:
        await file.write(b"new")
        await sftp.chmod("f", 0o200)
        assert (await sftp.stat("f")).size == 3
        with pytest.raises(asyncssh.SFTPError, match="still being written"):
            await sftp.rename("f", "g")
        assert not os.listdir(work)
    assert stat.S_IMODE((work / "f").stat().st_mode) == 0o200
    await sftp.chmod("f", 0o600)
    async with sftp.open("f", "ab") as file:
        await file.write(b"er", 0)
    assert (work / "f").read_bytes() == b"newer"
    assert not os.listdir(spool)


def packet(kind, body):
    return struct.pack(">IB", len(body) + 1, kind) + body


def string(data):
    return struct.pack(">I", len(data)) + data


@pytest.mark.parametrize("ending", ["abort", "close", "eof", "half a close", "damaged packet"])
async def test_an_interrupted_upload_leaves_the_old_file(client, work, spool, ending):
    (work / "f").write_bytes(b"old")
    process = await client.create_process(subsystem="sftp")

    async def ask(kind, body):
        process.stdin.write(packet(kind, body))
        size = int.from_bytes(await process.stdout.readexactly(4))
        return await process.stdout.readexactly(size)

    await ask(1, struct.pack(">I", 3))
    handle = (await ask(3, bytes(4) + string(b"f") + struct.pack(">II", 0x1A, 0)))[5:]
    assert (await ask(6, bytes(4) + handle + bytes(8) + string(b"half")))[5:9] == bytes(4)
    assert os.listdir(spool)
    if ending in ("abort", "close"):
        getattr(client, ending)()
    else:
        last = {"eof": b"", "half a close": packet(4, bytes(4) + handle)[:-1]}
        process.stdin.write(last.get(ending, packet(4, b"")))
        process.stdin.write_eof()
        assert (await process.wait()).exit_status == 1
    await until(lambda: not os.listdir(spool))
    assert os.listdir(work) == ["f"]
    assert (work / "f").read_bytes() == b"old"


async def test_an_upload_that_cannot_land_fails_its_close(sftp, work):
    for mode, rival in (("wb", os.mkdir), ("xb", os.mknod)):
        file = await sftp.open(mode, mode)
        await file.write(b"new")
        rival(work / mode)
        with pytest.raises(asyncssh.SFTPError, match=r"Is a directory|File exists"):
            await file.close()
    assert (work / "xb").read_bytes() == b""


async def test_the_spool_is_limited_and_a_failed_write_lands_nothing(box, keys, work, spool):
    (work / "large").write_bytes(bytes(1001))
    async with (
        serving(box, keys, max_spool=1000) as served,
        served.connect() as client,
        client.start_sftp_client() as sftp,
    ):
        with pytest.raises(asyncssh.SFTPError, match="max-spool"):
            await sftp.open("large")
        file = await sftp.open("f", "wb")
        await file.write(bytes(600))
        with pytest.raises(asyncssh.SFTPError, match="max-spool"):
            await file.write(bytes(600))
        with pytest.raises(asyncssh.SFTPError, match="left as it was"):
            await file.close()
        assert os.listdir(work) == ["large"]

        # Overwriting from the start needs no room for the old bytes.
        async with sftp.open("large", FXF_WRITE | FXF_CREAT, encoding=None) as file:
            await file.write(b"x" * 1000)
            await file.truncate(1000)
    assert (work / "large").read_bytes() == b"x" * 1000
    assert not os.listdir(spool)


async def test_open_files_are_limited(sftp, monkeypatch):
    monkeypatch.setattr(files, "MAX_OPEN_FILES", 1)
    async with sftp.open("a", "wb"):
        with pytest.raises(asyncssh.SFTPError, match="1 files open"):
            await sftp.open("b", "wb")


async def test_no_request_reaches_a_file_outside_the_sandbox(work, keys, tmp_path):
    need("bwrap")
    outside = tmp_path / "outside"
    (outside / "d").mkdir(parents=True)
    (outside / "f").write_text("private")
    (outside / "link").symlink_to("f")
    (work / "door").symlink_to(outside)
    (work / "mine").touch()
    before = {path: path.lstat() for path in outside.iterdir()}
    async with (
        serving_target(f"namespace:{work}", keys) as served,
        served.connect() as client,
        client.start_sftp_client() as sftp,
    ):
        for there in (str(outside), "../outside", "door"):
            for call, *arguments in [
                *((call, f"{there}/f") for call in (sftp.open, sftp.stat, sftp.lstat, sftp.remove)),
                *((call, f"{there}/d") for call in (sftp.readdir, sftp.rmdir, sftp.statvfs)),
                *((call, f"{there}/f", "new") for call in (sftp.rename, sftp.link)),
                *((call, "mine", f"{there}/new") for call in (sftp.posix_rename, sftp.symlink)),
                (sftp.open, f"{there}/f", "wb"),
                (sftp.mkdir, f"{there}/new"),
                (sftp.chmod, f"{there}/f", 0o777),
                (sftp.readlink, f"{there}/link"),
                (sftp.realpath, f"{there}/link"),
            ]:
                with pytest.raises(asyncssh.SFTPNoSuchFile):
                    await call(*arguments)
    assert {path: path.lstat() for path in outside.iterdir()} == before
