import tempfile

import pytest

import sandline
from tests.support.serve import serving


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
