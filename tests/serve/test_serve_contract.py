"""The transport contract on ssh:// -> serve -> namespace:."""

import pytest

from sandline_contract import FaultProxy, Subject, TransportContract
from tests.support.contract import variant
from tests.support.programs import need
from tests.support.serve import serve_command


@pytest.mark.slow
@variant(
    "S1",
    "S2",
    "S3",
    "S5",
    "S8",
    "W3",
    "W5_a_timeout",
    "C1_a_cut",
    "C2",
    "C5_a_command",
    "C6_a_job_outlives",
)
class TestThroughServe(TransportContract):
    @pytest.fixture(scope="class")
    @classmethod
    def bridge(cls, tmp_path_factory):
        need("bwrap")
        work, keys = (tmp_path_factory.mktemp(name) for name in ("work", "keys"))
        with serve_command(f"namespace:{work}", keys) as (served, _):
            yield served

    @pytest.fixture
    def target(self, bridge):
        with FaultProxy(bridge.port) as proxy:
            yield Subject(bridge.target(proxy.port), {"keepalive": 1}, link=proxy)
