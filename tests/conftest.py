import gc
import signal

import pytest

from sandline_contract import FaultProxy
from tests.support import containers, contract, sshd


def pytest_configure():
    # Under `nohup` or `&` these are ignored, and the tests' servers and clients would inherit that.
    # A signal that has a handler is reset in each child.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)  # before -m selects by marks
def pytest_collection_modifyitems(items):
    contract.mark_matrix(items)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every SDK's classes, and stalls the event loop


@pytest.fixture(scope="session")
def server():
    """OpenSSH with its default limits."""
    with sshd.openssh() as running:
        yield running


@pytest.fixture(scope="session")
def podman():
    with containers.podman() as engine:
        yield engine


@pytest.fixture(scope="session")
def docker():
    with containers.docker() as engine:
        yield engine


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with FaultProxy(server.port) as running:
        yield running
