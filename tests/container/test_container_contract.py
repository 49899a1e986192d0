import pytest

from sandline_contract import Subject, TransportContract
from tests.support import daytona
from tests.support.containers import part_of_the_contract
from tests.support.programs import need

pytestmark = pytest.mark.slow
BRISK = {"keepalive": 2, "lease": 10}


class TestPodman(TransportContract):
    @pytest.fixture
    def target(self, podman, name):
        return Subject(podman.target(name), BRISK)


class TestDockerClient(part_of_the_contract("S1", "S2", "S8", "L3", "W5_a_timeout", "C2_the_far")):
    @pytest.fixture
    def target(self, docker, name):
        need("docker")
        return Subject(f"docker://{name}", BRISK)


class TestViaDaytona(TransportContract):
    @pytest.fixture(scope="class")
    @classmethod
    def service(cls):
        with daytona.stand_in() as running:
            yield running

    @pytest.fixture
    def target(self, service, podman, name):
        with service.link() as link:
            via = f"{service.target()}&keepalive=2&lease=10"
            yield Subject(podman.target(name), BRISK, via=via, link=link)
