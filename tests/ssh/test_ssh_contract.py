from contextlib import contextmanager

import pytest

from sandline_contract import FaultProxy, Subject, TransportContract
from tests.support import sshd


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


@contextmanager
def subject(server, user, options=None):
    with FaultProxy(server.port) as proxy:
        options = {"keepalive": 1} if options is None else options
        yield Subject(server.target(user, port=proxy.port), options, link=proxy)


class TestOpenSSH(TransportContract):
    @pytest.fixture(params=["bash", "root-dash", slow("dash"), slow("root-bash")])
    def target(self, server, request):
        # One account keeps the default keepalive, to show that the defaults meet C1 and C3.
        with subject(server, request.param, {} if request.param == "bash" else None) as made:
            yield made


class TestOpenSSHWithOtherTools(TransportContract):
    @pytest.fixture(
        scope="class",
        params=[("busybox", "dash"), slow(("busybox", "root-dash")), slow(("bash", "bash"))],
        ids=["busybox", "root-busybox", "bash-as-sh"],
    )
    @classmethod
    def account(cls, request):
        tools, user = request.param
        with sshd.openssh(tools=tools) as server:
            yield server, user

    @pytest.fixture
    def target(self, account):
        with subject(*account) as made:
            yield made


@pytest.mark.slow
class TestDropbear(TransportContract):
    @pytest.fixture(scope="class")
    @classmethod
    def dropbear(cls):
        with sshd.dropbear() as server:
            yield server

    @pytest.fixture
    def target(self, dropbear):
        with subject(dropbear, "bash") as made:
            yield made
