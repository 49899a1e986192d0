"""deepagents' conformance suite from langchain-tests, unchanged, as an ordinary user."""

import secrets

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

import sandline.sync
from sandline_deepagents import SandlineBackend
from tests.support import sshd

_GLOBS = "basic_pattern with_directories hidden_files_explicitly with_character_class"
_CONTRADICTIONS = {
    "test_write_existing_file_fails": "deepagents' write overwrites",
    **dict.fromkeys(
        ["test_glob", *(f"test_glob_{name}" for name in [*_GLOBS.split(), "with_question_mark"])],
        "deepagents' glob gives absolute paths, and only of files",
    ),
}


def test_the_suite_is_the_one_that_the_docs_describe():
    assert sum(name.startswith("test_") for name in dir(SandboxIntegrationTests)) == 86


class Suite(SandboxIntegrationTests):
    root = f"/tmp/suite-{secrets.token_hex(4)}"

    @property
    def sandbox_root_dir(self):
        return self.root

    @pytest.fixture(autouse=True)
    def _expect_contradictions(self, request):
        if reason := _CONTRADICTIONS.get(request.node.originalname):
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, target):
        with sandline.sync.connect(target) as box:
            assert box.run(["id", "-u"]).stdout != b"0\n"
            box.run(f"mkdir {cls.root}", check=True)
            yield SandlineBackend(box)
            box.run(f"rm -rf {cls.root}", check=True)


class TestContainer(Suite):
    @pytest.fixture(scope="class")
    @classmethod
    def target(cls, docker):
        with docker.debian_container() as name:
            docker("exec", name, "ln", "-sf", "/bin/python3", "/bin/python")
            yield docker.target(name, user="nobody")


class TestSsh(Suite):
    @pytest.fixture(scope="class")
    @classmethod
    def target(cls):
        # The suite runs `python`, which Debian does not have.
        with sshd.openssh("SetEnv PATH=/usr/bin:/bin:bin") as server:
            (server.home() / "bin").mkdir()
            (server.home() / "bin/python").symlink_to("/usr/bin/python3")
            yield server.target()
