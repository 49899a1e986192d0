import pytest

from sandline_contract import FaultProxy
from tests.support import sshd


@pytest.fixture(scope="session")
def server():
    """OpenSSH with its default limits."""
    with sshd.openssh() as running:
        yield running


@pytest.fixture
def proxy(server):
    with FaultProxy(server.port) as running:
        yield running
