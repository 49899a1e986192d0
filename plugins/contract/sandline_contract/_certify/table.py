"""The verdict as people read it."""

import textwrap
from collections.abc import Callable, Iterable

from sandline.cli import plain
from sandline_contract._certify.certificate import Guarantee


def table(guarantees: Iterable[Guarantee], rerun: Callable[[str], str]) -> str:
    """A line for each guarantee, then the story of each failure. `rerun` gives a test's command."""
    lines, stories = [], []
    for guarantee in guarantees:
        lines.append(f"{guarantee.id}  {guarantee.status:<13}  {_remark(guarantee)}".rstrip())
        for check in guarantee.checks:
            if check.status == "failed":
                story = textwrap.indent(f"{check.detail}\nrerun: {rerun(check.test)}", "    ")
                stories.append(f"\n{guarantee.id} failed: {_title(check.test)}\n{story}")
    return plain("\n".join(lines + stories))


def _remark(guarantee: Guarantee) -> str:
    held = sum(check.status == "held" for check in guarantee.checks)
    for check in guarantee.checks:
        if guarantee.status == "held" and check.status == "not checked":
            return f"{held} of {len(guarantee.checks)} tests; for the rest, {check.detail}"
        if check.status == guarantee.status == "failed":
            return _title(check.test)
        if check.status == guarantee.status != "held":
            return check.detail
    return ""


def _title(test: str) -> str:
    return " ".join(test.split("_")[2:])
