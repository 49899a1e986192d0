"""Where the copy of the interpreter is kept, and when there is none."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from sandline._builtin.launchers.python import lending
from sandline.plugin import lend_interpreter
from tests.support.programs import need_root

_CLIENT = "import asyncio, sandline.plugin as p; print(asyncio.run(p.lend_interpreter()).source)"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp").chmod(0o1777)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "cache/sandline"


@pytest.fixture
def fallback(tmp_path):
    return tmp_path / f"tmp/sandline-{os.geteuid()}"


async def source():
    return Path((await lend_interpreter()).source)


def imports(directory, module):
    argv = [directory / "python", "-IS", "-c", f"import {module}"]
    return subprocess.run(argv, capture_output=True).returncode == 0


async def test_clients_at_once_share_one_copy(cache):
    argv, pipe = (sys.executable, "-c", _CLIENT), asyncio.subprocess.PIPE
    clients = [await asyncio.create_subprocess_exec(*argv, stdout=pipe) for _ in range(3)]
    found = set(await asyncio.gather(*(source() for _ in range(20))))
    found |= {Path((await client.communicate())[0].decode().strip()) for client in clients}
    [only] = cache.iterdir()
    assert found == {only}
    assert imports(only, "zlib")


async def test_a_copy_has_only_the_listed_modules(monkeypatch):
    first = await source()
    monkeypatch.setattr(lending, "STANDARD_MODULES", (*lending.STANDARD_MODULES, "json"))
    assert (imports(first, "json"), imports(await source(), "json")) == (False, True)


async def test_a_cache_that_cannot_be_made_gives_way_to_a_temporary_one(cache, fallback):
    cache.parent.write_text("not a directory")
    assert (await source()).parent == fallback


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("fault", ["mode", "owner"])
async def test_a_copy_that_another_user_could_have_written_is_not_used(fallback, level, fault):
    copy = await source()
    directory = [copy, *copy.parents][level]
    if fault == "owner":
        need_root()
        os.chown(directory, 65534, -1)
    else:
        directory.chmod(0o777)
    assert (await source()).parent == fallback
    fallback.chmod(0o1777)
    assert await lend_interpreter() is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("platform", "darwin"),
        ("executable", ""),
        ("executable", "/absent"),
        ("executable", "/bin/false"),
        ("executable", "/bin/true"),
    ],
)
async def test_there_is_none_without_a_usable_interpreter(name, value, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, name, value)
    assert await lend_interpreter() is None
    assert list(tmp_path.glob("*/sandline*/*")) == []
