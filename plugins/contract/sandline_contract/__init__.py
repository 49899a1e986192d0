"""Tests that check a Sandline plugin against the contract.

Each test's name includes the id of the guarantee that it checks. To run the tests, subclass a suite
and supply its fixture:

    class TestMyTransport(TransportContract):
        @pytest.fixture
        def target(self):
            return "mine://somewhere"
"""

import pytest

pytest.register_assert_rewrite(
    "sandline_contract._rig", "sandline_contract._provider", "sandline_contract._transport"
)

from sandline_contract._programs.link import program_link  # noqa: E402
from sandline_contract._provider import ProviderContract  # noqa: E402
from sandline_contract._proxy import FaultProxy  # noqa: E402
from sandline_contract._subject import LinkControl, Subject  # noqa: E402
from sandline_contract._transport import LongTransportContract, TransportContract  # noqa: E402

__all__ = [
    "FaultProxy",
    "LinkControl",
    "LongTransportContract",
    "ProviderContract",
    "Subject",
    "TransportContract",
    "program_link",
]
