"""Each distribution, as a user installs it."""

import json
import platform
import sys
import tarfile
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

import sandline
from tests.packaging.distributions import DISTRIBUTIONS, KERNEL, ROOT
from tests.packaging.jobs import JOBS
from tests.support.programs import need

each_distribution = pytest.mark.parametrize("each", DISTRIBUTIONS.values(), ids=list(DISTRIBUTIONS))


def test_each_plugin_has_a_job():
    plugins = {f"sandline-{path.name.replace('_', '-')}" for path in ROOT.glob("plugins/*/")}
    assert set(JOBS) == set(DISTRIBUTIONS) == {"sandline", *plugins}


@each_distribution
def test_its_archives_hold_its_source_and_nothing_else(each, built):
    stem = f"{each.package.name}-{sandline.__version__}"
    source = [path for path in each.package.rglob("*") if path.suffix in (".py", ".sh")]
    source.append(each.package / "py.typed")

    with tarfile.open(built / f"{stem}.tar.gz") as sdist:
        names = {name.removeprefix(f"{stem}/") for name in sdist.getnames()}
    names -= {".gitignore"}  # hatchling always adds it
    beside = {"LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert names == beside | {str(path.relative_to(each.directory)) for path in source}

    with zipfile.ZipFile(built / f"{stem}-py3-none-any.whl") as wheel:
        names = set(wheel.namelist())
    assert f"{stem}.dist-info/licenses/LICENSE" in names
    names = {name for name in names if not name.startswith(f"{stem}.dist-info/")}
    assert names == {str(path.relative_to(each.package.parent)) for path in source}


@each_distribution
def test_it_does_its_job_from_its_wheel_and_from_git(each, new_venv, request):
    fits = platform.python_version() in SpecifierSet(each.settings["project"]["requires-python"])
    venv = new_venv(sys.executable if fits else need("python3.12"))
    venv.install(each.name)
    (site,) = venv.bin.parent.glob("lib/python*/site-packages")
    ours = {path.name.split("-")[0].replace("_", "-") for path in site.glob("sandline*.dist-info")}
    assert ours == {each.name, *each.requirements()} & set(DISTRIBUTIONS)
    listed = json.loads(venv.run("sandline", "plugins", "--json"))["plugins"]
    assert not [row for row in listed if row["error"]]
    JOBS[each.name](venv, request.getfixturevalue)

    need("git")
    within = "" if each is KERNEL else f"#subdirectory={each.directory.relative_to(ROOT)}"
    venv.pip("install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}{within}")
    (origin,) = site.glob(f"{each.package.name}-*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["vcs"] == "git"
    venv.clear()
    JOBS[each.name](venv, request.getfixturevalue)
