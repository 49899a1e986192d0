import pytest

from sandline_contract import FaultProxy, Subject, TransportContract
from sandline_contract._rig import Rig
from tests.support.contract import variant
from tests.sync import facade

# Between them, these make every blocking call, and cancel some.
_EACH_CALL = ["S2", "S4", "S6", "S7_run", "S8_the", "W1", "W2", "W3_a_sent", "W5_cancel", "W5_end"]
_EACH_CALL += ["W5_terminate", "W6_closing_ends", "L4_concurrent", "L5_state", "F1_a", "F2_a_canc"]
_EACH_CALL += ["F6_kinds", "N1_bytes", "C6_jobs", "C6_detaching"]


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
        params=[
            pytest.param("local", marks=variant(*_EACH_CALL)),
            pytest.param("ssh", marks=variant("C1_a_cut", "C3", "C5_a_command")),
        ]
    )
    def target(self, request):
        if request.param == "local":
            yield "local"
            return
        server = request.getfixturevalue("server")
        with FaultProxy(server.port) as proxy:
            yield Subject(server.target(port=proxy.port), {"keepalive": 1}, link=proxy)
