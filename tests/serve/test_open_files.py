"""What may happen to a file, and to its name, while an SFTP client has it open."""

import os
import stat

import asyncssh
import pytest
from asyncssh import SFTPAttrs

from sandline_ssh._serve.spool import Copy
from tests.support.programs import need
from tests.support.serve import serving_target


@pytest.fixture(autouse=True)
def old_file(work):
    (work / "d").mkdir()
    (work / "d/f").write_bytes(b"old")
    (work / "d/f").chmod(0o644)
    (work / "door").symlink_to("d")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o400])
async def test_new_content_never_has_the_old_mode_or_owner(sftp, work, monkeypatch, mode):
    owner = (12, 34) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    commit, committed = Copy.commit, []

    async def watched(*arguments):
        await commit(*arguments)
        committed.append((work / "d/f").stat())

    monkeypatch.setattr(Copy, "commit", watched)
    async with sftp.open("d/f", "wb") as file:
        await file.setstat(SFTPAttrs(uid=owner[0], gid=owner[1], permissions=mode))
        await file.write(b"secret")
    assert [(each.st_mode & 0o077, each.st_uid, each.st_gid) for each in committed] == [(0, *owner)]
    assert mode_of(work / "d/f") == mode


async def test_a_refused_owner_keeps_the_old_file_or_says_what_was_written(work, keys):
    need("bwrap")
    async with (
        serving_target(f"namespace:{work}", keys) as served,
        served.connect() as client,
        client.start_sftp_client() as sftp,
    ):
        for name, was_written in (("d/f", False), ("new", True)):
            file = await sftp.open(name, "wb")
            await file.write(b"secret")
            await file.setstat(SFTPAttrs(uid=5, gid=5, permissions=0o600))
            with pytest.raises(asyncssh.SFTPError) as raised:
                await file.close()
            assert ("content was written, but" in raised.value.reason) == was_written
    assert (work / "d/f").read_bytes() == b"old"
    assert ((work / "new").read_bytes(), mode_of(work / "new")) == (b"secret", 0o600)


async def test_a_file_being_written_keeps_its_name_however_it_is_spelled(tools, work):
    (work / "empty").mkdir()
    (work / "d/f2").touch()
    async with tools.open("door/f", "r+b") as file, tools.open("empty/new", "wb"):
        for call, *arguments in [
            (tools.rename, "d/f", "g"),
            (tools.posix_rename, "./d//f", "g"),
            (tools.posix_rename, "d/f2", f"{work}/d/f"),
            (tools.rename, "d/", "e"),
            (tools.remove, "door/../d/f"),
            (tools.rmdir, "empty"),
            (tools.symlink, "elsewhere", "empty/new"),
        ]:
            with pytest.raises(asyncssh.SFTPError, match="still being written"):
                await call(*arguments)
        await tools.remove("d/f2")
        await tools.remove("door")
        await file.write(b"newer")
    assert (work / "d/f").read_bytes() == b"newer"


async def test_a_handle_does_not_change_the_file_that_took_its_name(sftp, work):
    async with sftp.open("d/f", "rb") as file:
        await file.utime((1, 2))
        await file.chmod(0o640)
        await sftp.rename("d/f", "moved")
        (work / "d/f").touch(0o600)
        with pytest.raises(asyncssh.SFTPError, match="moved or changed"):
            await file.chmod(0o777)
    assert (mode_of(work / "d/f"), mode_of(work / "moved")) == (0o600, 0o640)


@pytest.mark.parametrize("name", ["f", "new"])
async def test_a_file_being_written_cannot_be_opened_again(sftp, name):
    async with sftp.open(f"d/{name}", "ab"):
        for mode in ("rb", "ab"):
            with pytest.raises(asyncssh.SFTPError, match="still being written"):
                await sftp.open(f"door/{name}", mode)


async def test_a_change_by_name_reaches_the_handle_that_writes(sftp, work):
    async with sftp.open("d/f", "ab") as file:
        await sftp.utime("door/f", (1, 2))
        await sftp.truncate("door/f", 1)
        await file.write(b"x")
    assert (work / "d/f").read_bytes() == b"ox"


@pytest.mark.parametrize("replaced", [False, True])
async def test_two_writers_are_never_blended(tools, work, replaced):
    os.utime(work / "d/f", (1, 1))
    file = await tools.open("d/f", "r+b")
    await file.write(b"x")
    if replaced:
        (work / "rival").write_bytes(b"NEW")
        os.utime(work / "rival", (1, 1))
        (work / "rival").replace(work / "d/f")
    else:
        (work / "d/f").write_bytes(b"NEW")
    with pytest.raises(asyncssh.SFTPError, match="while it was open"):
        await file.close()
    assert (work / "d/f").read_bytes() == b"NEW"
