"""For check_*.py, which `nox -s harbor` runs. Other sessions load this file without Harbor."""

import os

import pytest

from tests.support.programs import need


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    need("bwrap")
    monkeypatch.setenv("HARBOR_TELEMETRY", "off")


@pytest.fixture
def container(podman):
    """The target of a new BusyBox container that borrows this machine's bash."""
    libraries = [f"--volume={path}:{path}:ro" for path in ("/lib", "/lib64") if os.path.isdir(path)]
    with podman.container(f"--volume={need('bash')}:/bin/bash:ro", *libraries) as name:
        yield podman.target(name)
