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

    # As with any blocking read in Python, Ctrl-C can land after the bytes were taken.
    test_S1_a_read_keeps_to_its_size_and_loses_nothing_if_cancelled = None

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
