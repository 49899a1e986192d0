"""Works out each guarantee's status from the outcomes of its tests. Does no I/O."""

from collections.abc import Iterable, Mapping

from sandline_contract._certify.certificate import Check, Guarantee, Status

_ORDER = "SWLFDNCP"
GUARANTEES_OF = {
    "terminal": ["S8"],
    "user": ["L3"],
    "disposable": ["D1"],
    "private_root": ["D1"],
    "snapshot": ["D2"],
    "ports": ["N1"],
    "link": ["C1", "C2", "C3", "C4"],
    "resume": ["C5"],
    "jobs": ["C6"],
}
"""The guarantees that each capability promises."""
OPTIONAL = {name for ids in GUARANTEES_OF.values() for name in ids}


def required_tests(suite: type) -> list[str]:
    """Return the names of a suite's tests, in the contract's order."""
    names = []
    for name in (name for name in dir(suite) if name.startswith("test_")):
        variants = variants_of(suite, name)[1]
        names += [f"{name}[{variant}]" for variant in variants] or [name]
    return sorted(names, key=lambda name: (_ORDER.index(guarantee_of(name)[0]), name))


def variants_of(suite: type, name: str) -> tuple[str | None, list[str]]:
    """Return the name and values of a test's `parametrize` argument, or `(None, [])`."""
    for mark in getattr(getattr(suite, name), "pytestmark", []):
        if mark.name == "parametrize":
            return mark.args[0], list(mark.args[1])
    return None, []


def guarantee_of(test: str) -> str:
    return test.split("_")[1]


def judge(suite: type, checks: Mapping[str, Check]) -> tuple[Guarantee, ...]:
    """Return each guarantee's status. A test with no outcome is `not run`, whatever the cause."""
    grouped: dict[str, list[Check]] = {}
    for test in required_tests(suite):
        check = checks.get(test) or Check(test=test, status="not run", detail="it was left out")
        grouped.setdefault(guarantee_of(test), []).append(check)
    return tuple(
        Guarantee(id=name, status=_status(name, group), checks=tuple(group))
        for name, group in grouped.items()
    )


def _status(guarantee: str, checks: list[Check]) -> Status:
    found = {check.status for check in checks}
    # A capability is never shown as held on a part of its tests. Another guarantee can be, and the
    # verdict then calls it partly checked.
    unchecked: list[Status] = ["not checked"] if guarantee in OPTIONAL else []
    ranking: list[Status] = ["failed", "not run", *unchecked, "held", "not checked"]
    return next((status for status in ranking if status in found), "not supported")


def is_certified(guarantees: Iterable[Guarantee]) -> bool:
    return all(guarantee.status not in ("failed", "not run") for guarantee in guarantees)
