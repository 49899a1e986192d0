"""For check_*.py, which `nox -s packaging` runs: they install from the package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [ROOT, *sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))]


class Venv:
    def __init__(self, directory):
        self.directory = directory
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)

    def run(self, program, *arguments, **env):
        command = [self.directory / "bin" / program, *map(str, arguments)]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | env
        return subprocess.run(command, cwd=self.directory, env=env, input=b"", capture_output=True)

    def install(self, *requirements):
        result = self.run("pip", "install", *requirements)
        assert result.returncode == 0, result.stderr.decode()


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Built from their sdists, so both are checked."""
    out = tmp_path_factory.mktemp("dist")
    for source in SOURCES:
        subprocess.run([sys.executable, "-m", "build", "-o", out, source], check=True)
    assert len(list(out.glob("*.whl"))) == len(SOURCES)
    return {wheel.name.partition("-")[0]: wheel for wheel in out.glob("*.whl")}


@pytest.fixture
def venv(tmp_path):
    """A clean environment outside the checkout."""
    return Venv(tmp_path)
