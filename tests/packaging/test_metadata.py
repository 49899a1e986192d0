"""What each pyproject.toml says, checked without building anything."""

import ast
import sys

import pytest

import sandline
from tests.packaging.distributions import DISTRIBUTIONS, KERNEL, ROOT

# Where a package's name is not its distribution's. pydantic pins its own core.
PROVIDED_BY = {
    "acp": "agent-client-protocol",
    "google": "google-genai",
    "pydantic_ai": "pydantic-ai-slim",
    "pydantic_core": "pydantic",
    "yaml": "pyyaml",
}
EXEMPT = {
    # Only `sandline certify` loads these modules, and that command comes with what they import.
    ROOT / "plugins/container/sandline_container/_link.py": {"sandline-contract"},
    ROOT / "plugins/daytona_pty/sandline_daytona_pty/_link.py": {"sandline-contract"},
    ROOT / "plugins/ssh/sandline_ssh/_link.py": {"sandline-contract"},
    # For type checking only.
    ROOT / "plugins/harbor/sandline_harbor/_services.py": {"sandline-container"},
}


@pytest.fixture(params=DISTRIBUTIONS)
def distribution(request):
    return DISTRIBUTIONS[request.param]


def imported_by(source):
    modules = set()
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return {PROVIDED_BY.get(package, package.replace("_", "-")) for package in packages}


def test_it_declares_all_that_it_imports(distribution):
    declared = {distribution.name, *distribution.requirements(extras=True)}
    for source in distribution.package.rglob("*.py"):
        assert not imported_by(source) - declared - EXEMPT.get(source, set()), source


def test_each_requirement_has_a_lower_bound_and_ours_is_this_release(distribution):
    release = ".".join(sandline.__version__.split(".")[:2])
    for name, requirement in distribution.requirements(extras=True).items():
        assert ">=" in {bound.operator for bound in requirement.specifier}, name
        if name.startswith("sandline"):
            assert name in DISTRIBUTIONS
            # No upper bound, since public names are kept for good.
            assert requirement.specifier == f">={release}"
    assert distribution is KERNEL or "sandline" in distribution.requirements()


def test_its_metadata_agrees_with_the_kernels(distribution):
    assert distribution.settings["build-system"] == KERNEL.settings["build-system"]
    project, kernel = distribution.settings["project"], KERNEL.settings["project"]
    for key in ("readme", "license", "license-files", "classifiers"):
        assert project[key] == kernel[key]
    assert project["name"] == distribution.name
    assert distribution is KERNEL or project["version"] == sandline.__version__
    assert 20 < len(project["description"]) <= 80
    assert project["requires-python"] == (">=3.12" if "harbor" in project["name"] else ">=3.11")
    assert (distribution.directory / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    readme = (distribution.directory / "README.md").read_text()
    assert readme.lower().startswith(f"# {distribution.name}\n")
