import pytest

from sandline_contract import Subject, TransportContract
from tests.support.programs import need

pytestmark = pytest.mark.slow
BRISK = {"keepalive": 2, "lease": 10}


class TestPodman(TransportContract):
    @pytest.fixture
    def target(self, podman, name):
        return Subject(podman.target(name), BRISK)


class TestDockerClient(TransportContract):
    @pytest.fixture
    def target(self, docker, name):
        need("docker")
        return Subject(f"docker://{name}", BRISK)
