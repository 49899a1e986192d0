import pytest

from tests.soak.lanes import all_lanes


@pytest.fixture(scope="module")
def lanes():
    with all_lanes() as lanes:
        yield {lane.name: lane for lane in lanes}
