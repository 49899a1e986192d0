"""Files when the far side or the disk misbehaves."""

import asyncio
import errno
import io
import os
import subprocess
import tarfile

import pytest

import sandline
from sandline._builtin.files.extract import extract
from sandline._builtin.files.script import _failure
from sandline._builtin.launchers.python.call import Call
from sandline._builtin.scripts import script
from tests.support.contract import counts
from tests.support.processes import until
from tests.support.programs import need


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o6755
            tar.addfile(member)
    buffer.seek(0)
    return buffer


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{outside}/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}/secret"), ("link", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "{outside}/secret")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("hard", tarfile.LNKTYPE, "link/secret")],
        [("d", tarfile.DIRTYPE, ""), ("d/..", tarfile.DIRTYPE, "")],
    ],
)
def test_a_hostile_archive_changes_nothing(tmp_path, members):
    (tmp_path / "secret").write_text("safe")
    filled = [(n.format(outside=tmp_path), k, to.format(outside=tmp_path)) for n, k, to in members]
    with pytest.raises(sandline.IntegrityError):
        extract(archive(*filled), str(tmp_path / "root"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["root", "secret"]
    assert (tmp_path / "secret").read_text() == "safe"


def test_a_download_makes_no_device_and_no_set_id_file(tmp_path, caplog):
    extract(archive(("f", tarfile.REGTYPE, ""), ("dev", tarfile.CHRTYPE, "")), str(tmp_path))
    assert os.listdir(tmp_path) == ["f"]
    assert (tmp_path / "f").stat().st_mode & 0o7777 == 0o755
    assert "skipped 'dev'" in caplog.text


@pytest.mark.parametrize("tool", ["dd", "tee"])
async def test_a_far_side_that_alters_bytes_is_caught(tmp_path, monkeypatch, tool):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / tool).write_text(f'#!/bin/sh\n/bin/{tool} "$@" | tr o 0\n')
    (tmp_path / "bin" / tool).chmod(0o755)
    (tmp_path / "f").write_text("old")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    async with sandline.connect(f"local:{tmp_path}?launcher=sh") as box:
        with pytest.raises(sandline.IntegrityError):
            await (
                box.write_file("f", "more") if tool == "dd" else box.download("f", tmp_path / "g")
            )
    assert sorted(os.listdir(tmp_path)) == ["bin", "f"]
    assert (tmp_path / "f").read_text() == "old"


@pytest.mark.parametrize("call", ["write_file", "read_file", "upload", "download"])
async def test_a_link_that_alters_bytes_is_caught(tmp_path, monkeypatch, call):
    send, handle = Call.send, Call.handle
    for name, text in (("in", "sound"), ("out", "old")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").write_text(text)

    def altering(method):
        return lambda self, kind, data=b"": method(self, kind, data.replace(b"sound", b"wrong"))

    monkeypatch.setattr(Call, "send", altering(send))
    monkeypatch.setattr(Call, "handle", altering(handle))
    arguments = {"write_file": ["out/f", "sound"], "read_file": ["in/f"]}
    async with sandline.connect(f"local:{tmp_path}?launcher=python") as box:
        with pytest.raises(sandline.IntegrityError):
            await getattr(box, call)(*arguments.get(call, [tmp_path / "in", tmp_path / "out"]))
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"]


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("new_size", [3 << 20, 5 << 20])
async def test_a_source_that_changes_size_is_not_reported_as_copied(tmp_path, tree, new_size):
    (tmp_path / "in").mkdir()
    (tmp_path / "out").mkdir()
    source = tmp_path / "in/f"
    source.write_bytes(bytes(4 << 20))
    paths = (source.parent, "out") if tree else (source, "out/f")
    async with sandline.connect(f"local:{tmp_path}") as box:
        with pytest.raises(sandline.FileError, match="changed size"):
            await box.upload(*paths, progress=lambda sent: os.truncate(source, new_size))
    assert os.listdir(tmp_path / "out") == []


async def test_a_full_disk_leaves_the_old_content_and_no_temporary_file(server, tmp_path):
    (tmp_path / "f").write_bytes(bytes(2 << 20))
    async with sandline.connect(server.target(path=f"{server.directory}/small")) as box:
        await box.write_file("full/f", "old")
        for call in (box.write_file("full/f", bytes(2 << 20)), box.upload(tmp_path, "full")):
            with pytest.raises(sandline.FileError) as caught:
                await call
            assert caught.value.errno == errno.ENOSPC
            assert (await box.run("ls -A full; cat full/f")).stdout == b"f\nold"


async def test_a_bind_mounted_file_is_copied_only_when_allowed(server):
    async with sandline.connect(server.target(path=f"{server.directory}/small")) as box:
        with pytest.raises(OSError, match="atomic=False"):
            await box.write_file("mounted", "new")
        assert (server.directory / "mounted").read_text() == ""
        assert not (await box.write_file("mounted", "new", atomic=False)).atomic
    assert (server.directory / "mounted").read_text() == "new"


async def test_a_tree_that_spans_a_mount_point_tears_no_file(server, tmp_path):
    (tmp_path / "mount").mkdir()
    (tmp_path / "mount/f").write_bytes(bytes(2 << 20))
    async with sandline.connect(server.target(path=f"{server.directory}/volumes")) as box:
        await box.write_file("mount/f", "old")
        with pytest.raises(sandline.FileError, match="No space"):
            await box.upload(tmp_path, ".")
        assert (await box.run("ls -A mount; cat mount/f")).stdout == b"f\nold"
        (tmp_path / "mount/f").write_text("new")
        await box.upload(tmp_path, ".")
        assert (await box.run("ls -A . mount; cat mount/f")).stdout.split() == [
            *(b".:", b"mount", b"mount:", b"f", b"new")
        ]


@pytest.mark.slow
@counts(20_000, 100_000)
@pytest.mark.parametrize("launcher", ["python", "sh"])
async def test_a_crowded_directory_is_listed(tmp_path, launcher, count):
    names = sorted(map(str, range(count)))
    for name in names:
        os.mknod(tmp_path / name)
    os.utime(tmp_path / "0", (0, -1.25))
    async with sandline.connect(f"local:{tmp_path}?launcher={launcher}") as box:
        listed = await box.listdir()
    assert [each.name for each in listed] == names
    assert listed[0].modified == -1.25


@pytest.mark.parametrize("launcher", ["python", "sh"])
async def test_the_end_of_a_huge_log_is_read_without_the_rest(tmp_path, launcher):
    with (tmp_path / "log").open("wb") as log:
        log.seek(1 << 40)
        log.write(b"the end")
    async with sandline.connect(f"local:{tmp_path}?launcher={launcher}") as box:
        assert await box.read_file("log", offset=-8) == b"\0the end"
        assert await box.read_file("/proc/sys/kernel/ostype", offset=1, length=3) == b"inu"
        assert await box.read_file("/proc/sys/kernel/ostype", offset=-3) == b"ux\n"


async def test_a_directory_that_exists_keeps_its_mode(tmp_path):
    for root, mode in (("in", 0o555), ("out", 0o750)):
        (tmp_path / root / "d").mkdir(parents=True)
        (tmp_path / root / "d").chmod(mode)
    async with sandline.connect(f"local:{tmp_path}") as box:
        await box.upload(tmp_path / "in", "out")
    assert (tmp_path / "out/d").stat().st_mode & 0o777 == 0o750


async def test_a_tree_copied_into_itself_takes_no_temporary_file_along(tmp_path):
    (tmp_path / "big").write_bytes(bytes(8 << 20))
    async with sandline.connect(f"local:{tmp_path}") as box:
        await box.download(".", tmp_path / "down")
        await box.upload(tmp_path, "up")
    assert list(tmp_path.rglob(".sandline*")) == []


async def test_paths_that_would_not_mean_what_they_seem_are_refused(tmp_path):
    async with sandline.connect(f"local:{tmp_path}") as box:
        with pytest.raises(sandline.InvalidRequest, match=r"\./~"):
            await box.write_file("~/f", "x")
        await box.write_file("./~/f", "x")
        with (tmp_path / "log").open("a") as log, pytest.raises(OSError, match="Not a regular"):
            await box.download("./~/f", f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_text() == ""


def test_a_short_write_by_gnu_tar_is_a_full_disk():
    """It says no more than this if room is made before its next file."""
    report = "tar: tree/f: Wrote only 4096 of 9216 bytes\ntar: Exiting with failure status"
    assert _failure(report, 2, "there").errno == errno.ENOSPC


@pytest.mark.parametrize(
    "tools",
    [
        # A child that is signalled just after its fork, before it drops our traps, does miss it.
        pytest.param(
            {
                "tar": """trap '' TERM; for staging; do :; done; : >started
                    while [ -d "$staging" ]; do :; done; mkdir "$staging"
                """
            },
            id="tar misses the signal",
        ),
        pytest.param(
            {
                "tar": ": >started; exec sleep 300",
                "rm": '[ "$sl_script" ] && exec sleep 300; exec /bin/rm "$@"',
            },
            id="rm outlasts the grace",
        ),
    ],
)
async def test_a_cancelled_upload_leaves_no_staging_directory(tmp_path, monkeypatch, tools):
    for name in ("bin", "from"):
        (tmp_path / name).mkdir()
    for name, text in tools.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    async with sandline.connect(f"local:{tmp_path}?launcher=sh") as box:
        upload = asyncio.create_task(box.upload(tmp_path / "from", "to"))
        await until((tmp_path / "started").exists)
        upload.cancel()
        await asyncio.wait([upload])
    assert os.listdir(tmp_path / "to") == []


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox sh"])
def test_a_signal_that_lands_as_a_script_exits_does_not_skip_its_tidying(tmp_path, shell):
    need(shell.split()[0])
    (temporary := tmp_path / "temporary").touch()
    text = script("files/common.sh") + "\ntemporary=$1; trap 'kill -TERM $$; clean_up' EXIT"
    subprocess.run([*shell.split(), "-c", text, "sh", temporary], check=False)
    assert not temporary.exists()


def test_a_script_tidies_up_when_it_is_taken_for_a_dismissed_worker(tmp_path):
    (temporary := tmp_path / "temporary").touch()
    text = script("files/common.sh") + "\ntemporary=$1; kill -USR2 $$"
    subprocess.run(["sh", "-c", text, "sh", temporary], check=False)
    assert not temporary.exists()
