import pytest

from sandline_contract import FaultProxy, Subject, TransportContract
from sandline_contract._rig import Rig
from tests.support.contract import variant
from tests.sync import facade


@pytest.mark.slow
class TestBlockingCalls(TransportContract):
    @pytest.fixture(autouse=True)
    def _through_the_blocking_api(self, monkeypatch):
        def connect(rig, **more):
            return facade.connect(rig.subject.target, options=rig.subject.options, **more)

        monkeypatch.setattr(Rig, "connect", connect)

    @pytest.fixture(
        params=["local", pytest.param("ssh", marks=variant("C1", "C3", "C5_a_command"))]
    )
    def target(self, request):
        if request.param == "local":
            yield "local"
            return
        server = request.getfixturevalue("server")
        with FaultProxy(server.port) as proxy:
            yield Subject(server.target(port=proxy.port), {"keepalive": 1}, link=proxy)
