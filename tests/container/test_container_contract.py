import pytest

from sandline_container._link import breakable
from sandline_contract import Subject, TransportContract
from tests.container.support import assert_nothing_is_left, write_project
from tests.support import daytona
from tests.support.contract import UNDER_SH, part_of_the_contract, variant
from tests.support.programs import need

pytestmark = pytest.mark.slow
BRISK = {"keepalive": 2, "lease": 10}
# What the choice of engine can affect.
_ENGINE = ("S1_every", "S2", "S8_the", "S8_a_terminal", "W3_a_signal", "W5_a_timeout_ends_a")
_ENGINE += ("L3_commands", "D1_closing", "D1_a_killed", "D1_a_private", "D2_a_snapshot")


@pytest.mark.both_engines
@pytest.mark.parametrize(
    "engine", ["docker", pytest.param("podman", marks=variant(*_ENGINE))], indirect=True
)
class TestNewContainer(TransportContract):
    @pytest.fixture
    def target(self, engine):
        return Subject(engine.new(), BRISK | {"memory": "2G", "launcher": "python"})


@variant(*UNDER_SH, "D1_closing", "D1_a_killed")
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
class TestNewContainerUnderSh(TransportContract):
    @pytest.fixture
    def target(self, engine):
        return Subject(engine.new(), BRISK | {"memory": "2G", "launcher": "sh"})


@pytest.mark.both_engines
class TestMemoryLimit(part_of_the_contract("W9")):
    """These use up the limit, so it is smaller than the rest of the contract could run in."""

    @pytest.fixture(params=["python", "sh"])
    def target(self, request, engine):
        return Subject(engine.new(), BRISK | {"memory": "64M", "launcher": request.param})


@variant("S1_every", "W5_a_timeout", "D1_closing", "D1_a_killed")
class TestNewProject(part_of_the_contract("S1", "S2", "W5_a_timeout", "D1")):
    @pytest.fixture
    def target(self, engine, tmp_path):
        file = write_project(tmp_path, main={})
        return Subject(engine.project(f"file={file}"), BRISK)


@pytest.mark.both_engines
@pytest.mark.parametrize(
    "engine",
    ["docker", pytest.param("podman", marks=variant("C5_a_command", "C6_a_job_outlives"))],
    indirect=True,
)
class TestKilledExec(part_of_the_contract("C5", "C6")):
    @pytest.fixture
    def target(self, engine):
        with (
            engine.debian_container() as name,
            breakable(Subject(engine.target(name), {"keepalive": 0.5, "lease": 3})) as subject,
        ):
            yield subject


class TestKilledExecOfANewContainer(
    part_of_the_contract("C1_a_cut_fails", "F2_a_cut", "C5_a_command", "C5_a_longer")
):
    @pytest.fixture
    def target(self, docker):
        with breakable(Subject(docker.new(), BRISK)) as subject:
            yield subject


@variant("C1", "C2", "C3", "C5_a_command", "C5_each", "D1")
class TestNewContainerOverSSH(part_of_the_contract("C1", "C2", "C3", "C5", "D1")):
    @pytest.fixture
    def target(self, docker, server, proxy, request):
        via = server.target("root-dash", port=proxy.port) + "&keepalive=2&lease=20"
        # After a cut, the host keeps the container for one keepalive. Reconnecting must fit in it.
        yield Subject(docker.new(), {"keepalive": 5, "lease": 20}, via=via, link=proxy)
        assert_nothing_is_left(request, docker.leftovers)


@variant("S1_every", "L3", "W5_a_timeout", "W6", "C2_the_far")
class TestPodman(TransportContract):
    @pytest.fixture
    def target(self, podman, name):
        return Subject(podman.target(name), BRISK)


class TestDockerClient(part_of_the_contract("S1", "S2", "S8", "L3", "W5_a_timeout", "C2_the_far")):
    @pytest.fixture
    def target(self, docker_client, name):
        need("docker")
        return Subject(f"docker://{name}", BRISK)


@variant("S1_every", "S2", "F2_a_cut", "C1", "C2", "C3", "C4")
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
