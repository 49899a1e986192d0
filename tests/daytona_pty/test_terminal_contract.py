import pytest

from sandline_contract import Subject, TransportContract
from tests.support import daytona
from tests.support.contract import variant


@pytest.mark.slow
class TestLocalTerminal(TransportContract):
    @pytest.fixture
    def target(self):
        return "pty:"


@pytest.mark.slow
class TestDaytona(TransportContract):
    @pytest.fixture(
        scope="class",
        params=[
            ("v2", "bash", None),
            pytest.param(("v0", "zsh", None), marks=variant("S1_every", "S2", "S6", "C1", "C4")),
            pytest.param(("v0", "sh", "busybox"), marks=variant("S1_every", "S1_both", "S2", "S6")),
        ],
        ids=["v2", "v0", "v0-busybox"],
    )
    @classmethod
    def far_side(cls, request):
        api, shell, tools = request.param
        with daytona.stand_in(shell, tools=tools) as service:
            yield service, api

    @pytest.fixture
    def target(self, far_side):
        service, api = far_side
        with service.link() as link:
            yield Subject(service.target(api), {"keepalive": 2, "lease": 10}, link=link)
