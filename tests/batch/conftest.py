import pytest

from tests.batch.rig import Obedient, Rig


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def rig(tmp_path, work):
    with Obedient() as endpoint:
        yield Rig(tmp_path, endpoint, f"local:{work}")
