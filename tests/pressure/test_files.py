"""File operations with odd names, locales, tools and trees."""

import os
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import sandline
from tests.pressure.support import bounded, connect
from tests.support.programs import need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]

IN_GERMAN = """
import asyncio, errno, locale, os, sys
locale.setlocale(locale.LC_MESSAGES, "de_DE")
assert "nicht gefunden" in os.strerror(errno.ENOENT)
import sandline
async def main(target, launcher):
    async with sandline.connect(target, options={"launcher": launcher}) as box:
        try:
            await box.read_file("missing")
        except OSError as error:
            print(box.launcher, isinstance(error, FileNotFoundError))
asyncio.run(main(*sys.argv[1:]))
"""
DEPTH = 1100


@pytest.fixture
async def box(server, launcher, tmp_path):
    async with connect(server.target("root-dash", path=tmp_path), launcher) as opened:
        yield opened


def test_a_client_that_speaks_german(server, launcher, tmp_path):
    build = [need("localedef"), "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"]
    subprocess.run(build, check=True)
    client = [sys.executable, "-c", IN_GERMAN, server.target("dash"), launcher]
    output = subprocess.check_output(client, env=os.environ | {"LOCPATH": str(tmp_path)}, text=True)
    assert output == f"{launcher} True\n"


async def test_a_missing_file_whose_name_reads_like_a_report(docker, launcher):
    names = ["a\ncorrupt b", "a\nerrno EACCES", "a\nerrno x", "a: Permission denied\nb"]
    async with connect(docker.new(), launcher) as box:
        for name in names:
            with pytest.raises(FileNotFoundError):
                await box.read_file(name)


async def test_sh_is_on_the_path_but_not_in_bin(debian):
    container = debian("--env=PATH=/usr/bin")
    container.run("rm", "/bin/sh")
    async with container.connect() as box:
        assert (await box.read_file("/etc/group")).startswith(b"root:")


@pytest.mark.parametrize("tool", ["tar", "xargs"])
async def test_only_trees_need_tar_and_xargs(debian, launcher, tmp_path, tool):
    (tmp_path / "file").write_text("in a tree")
    container = debian()
    container.run("rm", f"/bin/{tool}")
    async with container.connect() as box:
        await box.write_file("/tmp/file", "alone")
        assert await box.read_file("/tmp/file") == b"alone"
        assert (await box.run("cat /tmp/file")).stdout == b"alone"
        if launcher == "sh":
            with pytest.raises(sandline.Unsupported, match=tool):
                await box.upload(tmp_path, "/tmp/tree")


async def test_downloading_a_directory_whose_log_grows(box, tmp_path):
    (log := tmp_path / "logs/log").parent.mkdir()
    log.write_bytes(os.urandom(8 << 20))
    finished = threading.Event()

    def grow():
        with log.open("ab", buffering=0) as file:
            while not finished.wait(0.001):
                file.write(os.urandom(50))

    (writer := threading.Thread(target=grow)).start()
    try:
        await bounded(box.download("logs", tmp_path / "copy"))
    finally:
        finished.set()
        writer.join()
    copy = (tmp_path / "copy/log").read_bytes()
    is_a_beginning = log.read_bytes().startswith(copy)
    assert (len(copy) >= 8 << 20, is_a_beginning) == (True, True)


@pytest.fixture
def deep(tmp_path):
    """Makes a very deep tree, and returns the file at its bottom."""

    def make(name):
        bottom = tmp_path / name / ("d/" * DEPTH)
        subprocess.run(["mkdir", "-p", bottom], check=True)
        (bottom / "file").write_text(name)
        return bottom / "file"

    yield make
    subprocess.run(["rm", "-rf", *tmp_path.iterdir()], check=True)  # too deep for shutil


@pytest.mark.parametrize("direction", ["upload", "download"])
async def test_copying_a_very_deep_tree_onto_another(box, deep, tmp_path, direction):
    _, file = deep("new"), deep("old")
    expected = "old"
    with suppress(sandline.SandlineError):
        await bounded(getattr(box, direction)(str(tmp_path / "new"), str(tmp_path / "old")))
        expected = "new"
    assert file.read_text() == expected
    assert subprocess.check_output(["find", tmp_path, "-name", ".sandline-*"]) == b""
