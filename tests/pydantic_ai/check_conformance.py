"""pydantic-ai's own conformance suite for workspace backends, with no test changed or skipped."""

import pytest
import pytest_asyncio
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from sandline_pydantic_ai import SandlineWorkspace
from tests.support import containers

# pytest-asyncio runs all our tests, and anyio's plugin would compete with it for these.
del WorkspaceBackendSuite.pytestmark
pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module", params=["container", "ssh"])
def target(request):
    """Neither is root, whom no file's mode stops."""
    if request.param == "ssh":
        return request.getfixturevalue("server").target()
    docker = request.getfixturevalue("docker")
    if not docker("images", "--quiet", "localhost/nobody"):  # a worker can set this up twice
        root = containers.busybox_root(docker.directory / "nobody-root")
        docker.import_root(root, "localhost/nobody", "USER nobody", "WORKDIR /tmp")
    return docker.new("image=localhost/nobody")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandboxes(target):
    async with SandlineWorkspace(target) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_backend(sandboxes):
    return sandboxes.backend()


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture(autouse=True)
    def skipping_fails(self, monkeypatch):
        monkeypatch.setattr(pytest, "skip", pytest.fail)

    @pytest.fixture
    def backend(self, shared_backend):
        return shared_backend

    @pytest.fixture
    def fresh_backend(self, sandboxes):
        return sandboxes.backend

    @pytest.fixture
    def attach_backend(self, sandboxes):
        return sandboxes.backend

    @pytest.fixture
    def destroy_environment(self, sandboxes):
        return lambda backend: sandboxes.destroy(backend.ref)
