import tempfile
from glob import glob

import pytest

from tests.container.support import Spy, assert_nothing_is_left
from tests.support import containers


@pytest.fixture(scope="session")
def name(podman):
    """A running container."""
    with podman.container("--env=FROM_IMAGE=yes", "--workdir=/tmp") as running:
        yield running


@pytest.fixture(scope="session")
def api(podman):
    with podman.api() as address:
        yield address


@pytest.fixture
def docker_client(api, monkeypatch, tmp_path):
    """Point Docker's clients at Podman, and away from the user's own settings."""
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_HOST", api)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)


@pytest.fixture
def engine(engine, monkeypatch, request):
    """Whatever a test does, it must leave nothing in the engine or in the host's TMPDIR."""
    with tempfile.TemporaryDirectory(prefix="sl-", dir="/tmp") as directory:
        monkeypatch.setenv("TMPDIR", directory)
        yield engine
        assert_nothing_is_left(request, lambda: engine.leftovers() + glob(f"{directory}/sandline*"))


@pytest.fixture
def spy(engine, tmp_path):
    return Spy(engine, tmp_path / "spy")


@pytest.fixture
def path_without_engines(tools, monkeypatch):
    monkeypatch.setenv("PATH", str(tools))


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    return containers.busybox_root(tmp_path_factory.mktemp("tools")) / "bin"
