"""Formats the results as a text report."""

import textwrap
from collections.abc import Callable, Iterable

from sandline.cli import plain
from sandline_contract._certify.certificate import Guarantee


def table(guarantees: Iterable[Guarantee], rerun: Callable[[str], str]) -> str:
    """Return a line for each guarantee, followed by the details of each failure.

    `rerun` takes a test's name, and returns the command that runs that test again.
    """
    lines, failures = [], []
    for guarantee in guarantees:
        lines.append(f"{guarantee.id}  {guarantee.status:<13}  {_remark(guarantee)}".rstrip())
        for check in guarantee.checks:
            if check.status == "failed":
                details = textwrap.indent(f"{check.detail}\nrerun: {rerun(check.test)}", "    ")
                failures.append(f"\n{guarantee.id} failed: {_title(check.test)}\n{details}")
    return plain("\n".join(lines + failures))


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
