import shutil

import pytest

from sandline_contract import Subject, TransportContract
from tests.support import daytona
from tests.support.contract import UNDER_SH, part_of_the_contract, variant
from tests.support.programs import need


@pytest.mark.slow
class TestLocalTerminal(TransportContract):
    @pytest.fixture(params=["python", pytest.param("sh", marks=variant(*UNDER_SH))])
    def target(self, request):
        return f"pty:?launcher={request.param}"


@pytest.mark.slow
class TestDaytona(TransportContract):
    @pytest.fixture(
        scope="class",
        params=[
            ("v2", "bash", None, "python"),
            pytest.param(("v2", "bash", None, "sh"), marks=variant(*UNDER_SH, "C4")),
            pytest.param(
                ("v0", "zsh", None, "python"),
                marks=variant("S1_every", "C1", "C4", "C5_a_c", "C5_a_g"),
            ),
            pytest.param(
                ("v0", "sh", "busybox", "auto"), marks=variant("S1_every", "S1_both", "S6")
            ),
        ],
        ids=["v2", "v2-sh", "v0", "v0-busybox"],
    )
    @classmethod
    def far_side(cls, request):
        api, shell, tools, launcher = request.param
        with daytona.stand_in(shell, tools=tools) as service:
            # A copy, since BusyBox may be all that it sees of /usr/bin.
            service.control("give_disks", bwrap=shutil.copy(need("bwrap"), service.home.parent))
            yield service, api, launcher

    @pytest.fixture
    def target(self, far_side):
        service, api, launcher = far_side
        options = {"keepalive": 2, "lease": 10, "launcher": launcher}
        with service.link() as link:
            yield Subject(service.target(api), options, link=link)


@pytest.mark.slow
@variant("D1_a_private", "D2_a_copy", "D2_a_snapshot")
class TestNewSandbox(part_of_the_contract("D1", "D2")):
    @pytest.fixture
    def target(self, api):
        with daytona.stand_in() as service:
            service.control("give_disks", bwrap=str(need("bwrap")))
            yield f"daytona:?api={api}&image=debian:12&keepalive=2&lease=10"
