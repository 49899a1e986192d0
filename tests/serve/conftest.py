import subprocess
import tempfile

import pytest

import sandline
from tests.support.programs import need
from tests.support.serve import serving, serving_target


@pytest.fixture
def work(tmp_path):
    """The served sandbox's directory."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def keys(tmp_path):
    return tmp_path / "keys"


@pytest.fixture
def spool(tmp_path, monkeypatch):
    """Where the server keeps its copies of open files."""
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spool"))
    return tmp_path / "spool"


@pytest.fixture
async def box(work):
    async with sandline.connect(f"local:{work}") as opened:
        yield opened


@pytest.fixture
async def served(box, keys):
    async with serving(box, keys) as running:
        yield running


@pytest.fixture
async def client(served):
    async with served.connect() as connection:
        yield connection


@pytest.fixture(params=["gnu", "busybox"])
async def tools(request, work, tmp_path, keys, monkeypatch):
    """An SFTP client of a sandbox whose tools are these."""
    if request.param == "busybox":
        (tmp_path / "applets").mkdir()
        subprocess.run([need("busybox"), "--install", "-s", tmp_path / "applets"], check=True)
        monkeypatch.setenv("PATH", str(tmp_path / "applets"))
    async with (
        serving_target(f"local:{work}", keys) as served,
        served.connect() as client,
        client.start_sftp_client() as opened,
    ):
        yield opened


@pytest.fixture
async def sftp(client, spool):
    async with client.start_sftp_client() as opened:
        yield opened
