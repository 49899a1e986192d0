"""For check_*.py, which `nox -s packaging` runs: they install from the package index."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.packaging.distributions import DISTRIBUTIONS

pytest.register_assert_rewrite("tests.packaging.jobs")


def tool(*words):
    """Run uv, which is quick with a hundred dependencies, or pip."""
    command = [sys.executable, "-m", *map(str, words)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


class Venv:
    """A clean environment outside the checkout."""

    def __init__(self, directory, built, python):
        self.bin = directory / "venv/bin"
        self.work = directory / "work"
        self._built = built
        tool("uv", "venv", "--no-python-downloads", "--python", python, self.bin.parent)
        self.clear()

    def clear(self):
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()

    def install(self, *requirements):
        ours = f"--constraints={self._built / 'ours.txt'}"
        tool("uv", "pip", "install", "--python", self.bin / "python", ours, *requirements)
        self.pip("check")

    def pip(self, *arguments):
        tool("pip", "--python", self.bin / "python", *arguments)

    def attempt(self, program, *arguments, **variables):
        # Whatever tries to leave this machine meets a closed port.
        env = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:1")
        env |= {"no_proxy": "127.0.0.1", "PATH": os.environ["PATH"], "HOME": self.work}
        command = [self.bin / program, *arguments]
        env |= variables
        return subprocess.run(command, cwd=self.work, env=env, input=b"", capture_output=True)

    def run(self, *command, **variables):
        result = self.attempt(*command, **variables)
        assert result.returncode == 0, (result.stdout + result.stderr).decode()
        return result.stdout.decode()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A directory with every sdist, and the wheel that was built from it."""
    out = tmp_path_factory.mktemp("dist")
    # Installing from git builds in isolation, so it need not be paid for twice.
    build = ("uv", "build", "--no-build-isolation", "--python", sys.executable, "--out-dir", out)
    with (out / "ours.txt").open("w") as constraints:
        for each in DISTRIBUTIONS.values():
            tool(*build, each.directory)
            (wheel,) = out.glob(f"{each.package.name}-*.whl")
            # On an index, these names may be a stranger's.
            print(f"{each.name} @ {wheel.as_uri()}", file=constraints)
    return out


@pytest.fixture
def new_venv(tmp_path, built):
    return lambda python=sys.executable: Venv(tmp_path, built, python)
