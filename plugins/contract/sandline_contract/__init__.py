"""The tests that hold a Sandline plugin to the contract, each named by its guarantee.

class TestMyTransport(TransportContract):
    @pytest.fixture
    def target(self):
        return "mine://somewhere"
"""

import pytest

pytest.register_assert_rewrite(
    "sandline_contract._rig", "sandline_contract._provider", "sandline_contract._transport"
)

from sandline_contract._provider import ProviderContract  # noqa: E402
from sandline_contract._proxy import FaultProxy  # noqa: E402
from sandline_contract._subject import LinkControl, Subject  # noqa: E402
from sandline_contract._transport import TransportContract  # noqa: E402

__all__ = ["FaultProxy", "LinkControl", "ProviderContract", "Subject", "TransportContract"]
