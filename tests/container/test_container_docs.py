import pytest

from tests import test_docs
from tests.container.support import write_project
from tests.support.containers import IMAGE

EXAMPLES = [*test_docs.examples("README.md"), *test_docs.examples("docs/containers.md")]


@pytest.mark.parametrize("example", EXAMPLES, ids=["README", "container", "project"])
def test_an_example_runs(example, docker, tmp_path, monkeypatch):
    for name, value in docker.variables.items():
        monkeypatch.setenv(name, value)
    docker("tag", IMAGE, "debian:12")
    write_project(tmp_path, app={}, db={})
    test_docs.test_an_example_runs(example, tmp_path)
