"""CI runs a little of the contract through sudo, and the matrix runs the rest."""

import pytest

from sandline_contract import Subject, TransportContract
from sandline_contract._programs.exec import breakable
from tests.support import prefixes
from tests.support.contract import part_of_the_contract, variant
from tests.support.programs import need, need_root

pytestmark = pytest.mark.slow
BRISK = {"keepalive": 2, "lease": 10}


@variant("S1_every", "S2")
class TestSudo(TransportContract):
    @pytest.fixture
    def target(self, accounts):
        return Subject(prefixes.target(*accounts.sudo("ci")), BRISK)


class TestIdleShellsUnderSh(part_of_the_contract("C3")):
    """Each of the sh launcher's shells is a connection of its own here."""

    @pytest.fixture
    def target(self):
        options = {"keepalive": 0.5, "launcher": "sh"}
        with breakable(Subject(prefixes.target("env"), options)) as subject:
            yield subject


@pytest.mark.matrix
class TestTheOptionSudo(part_of_the_contract("L3")):
    @pytest.fixture
    def target(self, accounts, launcher):
        return Subject(prefixes.target(*accounts.as_me), {"sudo": True, "launcher": launcher})


@pytest.mark.matrix
class TestDockerExecUnderSh(TransportContract):
    @pytest.fixture
    def target(self, docker):
        with docker.container() as name:
            yield Subject(prefixes.target(*docker.command, "exec", "-i", name), BRISK)


@pytest.mark.matrix
class TestNsenterOverSSH(part_of_the_contract("C1", "C2", "C3", "C5", "C6")):
    @pytest.fixture
    def target(self, nsenter, server, proxy):
        via = server.target("root-dash", port=proxy.port) + "&keepalive=2&lease=10"
        return Subject(prefixes.target(*nsenter), BRISK, via=via, link=proxy)


@pytest.mark.matrix
class TestNewPidNamespace(part_of_the_contract("S", "W1", "W3", "W4", "W5", "L", "F", "N1")):
    @pytest.fixture
    def target(self):
        need_root()
        program, *flags = prefixes.NEW_PLACES["pids"]
        return Subject(prefixes.target(need(program), *flags), BRISK)
