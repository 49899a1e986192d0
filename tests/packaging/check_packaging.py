"""Each distribution, as a user installs it."""

import zipfile
from pathlib import Path

import pytest

from tests.support.plugins import assert_one_line
from tests.support.programs import need

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["wheel", "git"])
def requirement(request):
    """Gives what to install for the kernel, or for the plugin in a directory of plugins/."""
    if request.param == "wheel":
        wheels = request.getfixturevalue("wheels")
        return lambda plugin=None: wheels[f"sandline_{plugin}" if plugin else "sandline"]
    need("git")
    url = f"git+{ROOT.as_uri()}"
    return lambda plugin=None: f"{url}#subdirectory=plugins/{plugin}" if plugin else url


def test_each_wheel_holds_one_typed_package_and_the_licence(wheels):
    for package, wheel in wheels.items():
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
        assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {package}
        assert f"{package}/py.typed" in names
        assert any(name.endswith("licenses/LICENSE") for name in names)


def test_the_kernel_works_alone_and_the_plugin_adds_ssh(requirement, server, venv):
    venv.install(requirement())
    assert venv.run("sandline", "run", "echo local").stdout == b"local\n"
    assert venv.run("python", "-c", "import asyncssh").returncode == 1
    over_ssh = ("sandline", "run", "--on", server.target(), "echo remote")
    assert_one_line(venv.run(*over_ssh), "not installed", "sandline-ssh")

    venv.install(requirement("ssh"))
    result = venv.run(*over_ssh)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"remote\n", b"")


def test_the_contract_suite_runs_from_its_wheel(wheels, venv):
    venv.install(wheels["sandline"], wheels["sandline_contract"])
    result = venv.run("pytest", "--pyargs", "sandline_contract", SANDLINE_TARGET="local")
    assert result.returncode == 0, result.stdout.decode()
