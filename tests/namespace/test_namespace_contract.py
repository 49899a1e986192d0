import pytest

from sandline_contract import Subject, TransportContract
from tests.support.contract import UNDER_SH, part_of_the_contract, variant
from tests.support.seccomp import write_filter


@pytest.mark.slow
class TestUnderAFilter(TransportContract):
    @pytest.fixture(params=["python", pytest.param("sh", marks=variant(*UNDER_SH))])
    def target(self, request, workspace, tmp_path):
        path = write_filter(tmp_path / "filter")
        return f"namespace:{workspace}?seccomp={path}&launcher={request.param}"


@pytest.mark.slow
@variant("S1_every", "L3", "W6", "F2", "F3", "D1", "D2")
class TestPrivateBusyBoxRoot(TransportContract):
    @pytest.fixture
    def target(self, root):
        return f"namespace:?root={root}&private_root"


@pytest.mark.slow
@variant("D2_a_copy")
class TestSnapshotsOfTheHostsSystem(part_of_the_contract("D2")):
    @pytest.fixture(params=["here", "as an ordinary user"])
    def target(self, request):
        via = None if request.param == "here" else request.getfixturevalue("server").target("dash")
        return Subject("namespace:?private_root", via=via)


@pytest.mark.slow
class TestAsAnOrdinaryUserOverSsh(
    part_of_the_contract("S1", "F2", "F4", "W5", "W6_closing_leaves")
):
    @pytest.fixture
    def target(self, server):
        return Subject("namespace:/~", via=server.target("dash"))
