import pytest

from tests.support.containers import busybox_root
from tests.support.programs import need


@pytest.fixture(autouse=True)
def bubblewrap():
    need("bwrap")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def root(tmp_path):
    return busybox_root(tmp_path / "root")
