from contextlib import contextmanager

import pytest

from sandline_contract import FaultProxy, Subject, TransportContract
from tests.support import sshd
from tests.support.contract import variant

# What an account's rights and login shell can affect, and what the remote `sh` and tools can.
ACCOUNT = ("S1_nothing", "L1_the", "L1_each", "L3", "F2_a_copy", "F3", "F4", "F5", "F6")
SHELL = ("S1_every", "S1_nothing", "S2", "S3", "S8", "W3", "W4", "W5_a_timeout", "L1", "L2", "C2")


def slow(value, *tests):
    return pytest.param(value, marks=[pytest.mark.slow, variant(*tests)])


@contextmanager
def subject(server, user, launcher="python", keepalive=1, client="asyncssh"):
    with FaultProxy(server.port) as proxy:
        options = {"keepalive": keepalive, "launcher": launcher, "client": client}
        yield Subject(server.target(user, port=proxy.port), options, link=proxy)


class TestOpenSSH(TransportContract):
    @pytest.fixture(
        params=[
            "root-dash",
            slow("bash", *ACCOUNT, "C1", "C3"),
            slow("dash", "S1_nothing", "L1_each"),
            slow("root-bash", "S1_nothing", "L3"),
        ]
    )
    def target(self, server, request):
        # One account keeps the default keepalive, to show that the defaults meet C1 and C3.
        with subject(server, request.param, keepalive=5 if request.param == "bash" else 1) as made:
            yield made


@pytest.mark.slow
class TestOpenSSHUnderSh(TransportContract):
    @pytest.fixture(params=["root-dash", slow("bash", *ACCOUNT)])
    def target(self, server, request):
        with subject(server, request.param, "sh") as made:
            yield made


class TestTheSystemsClient(TransportContract):
    @pytest.fixture(
        params=[
            slow("python", "S1", "S2", "W3", "W6_closing_leaves", "C1_a", "C2"),
            slow("sh", "S1_every", "S8_the", "C1_the"),
        ]
    )
    def target(self, server, request):
        # ssh gives up even a login after three silent keepalives, which a busy machine can reach.
        with subject(server, "root-dash", request.param, client="openssh", keepalive=3) as made:
            yield made


class TestOpenSSHWithOtherTools(TransportContract):
    @pytest.fixture(
        scope="class",
        params=[
            slow(("busybox", "dash"), *ACCOUNT, "C2", "F1_a_part", "L5"),
            slow(("busybox", "root-dash"), "L3"),
            slow(("bash", "bash"), *SHELL, "F1_the", "F4"),
        ],
        ids=["busybox", "root-busybox", "bash-as-sh"],
    )
    @classmethod
    def account(cls, request):
        tools, user = request.param
        with sshd.openssh(tools=tools) as server:
            yield server, user

    @pytest.fixture
    def target(self, account):
        with subject(*account, "sh") as made:
            yield made


@pytest.mark.slow
@variant("S1", "S2", "S5", "S8", "W3", "L4", "C1_a_cut", "C2")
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
