import pytest

from sandline_contract import TransportContract
from tests.support.programs import need
from tests.support.seccomp import write_filter


class TestNamespace(TransportContract):
    @pytest.fixture
    def target(self, tmp_path_factory):
        need("bwrap")
        workspace = tmp_path_factory.mktemp("workspace")
        return f"namespace:{workspace}?seccomp={write_filter(workspace / 'filter')}"
