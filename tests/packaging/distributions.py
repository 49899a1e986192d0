"""Our distributions, as the tree declares them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Distribution:
    directory: Path
    package: Path

    @property
    def name(self):
        return self.package.name.replace("_", "-")

    @property
    def settings(self):
        return tomllib.loads((self.directory / "pyproject.toml").read_text())

    def requirements(self, *, extras=False):
        project = self.settings["project"]
        optional = project.get("optional-dependencies", {}).values() if extras else ()
        lines = [line for group in (project["dependencies"], *optional) for line in group]
        return {requirement.name: requirement for requirement in map(Requirement, lines)}


KERNEL = Distribution(ROOT, ROOT / "kernel/sandline")
PLUGINS = [
    Distribution(path.parent, path.with_name(f"sandline_{path.parent.name}"))
    for path in sorted(ROOT.glob("plugins/*/pyproject.toml"))
]
DISTRIBUTIONS = {each.name: each for each in (KERNEL, *PLUGINS)}
