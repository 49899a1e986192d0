"""What `--require` demands, and the sentence that sums up a certificate. Does no I/O."""

from collections.abc import Collection, Iterable, Sequence

from sandline import InvalidRequest
from sandline_contract._certify.certificate import Guarantee
from sandline_contract._certify.judging import GUARANTEES_OF, OPTIONAL


def requirements(given: Iterable[str], guarantees: Collection[str]) -> tuple[str, ...]:
    """Return the names in `--require`, spelt as the certificate spells them."""
    capabilities = [name for name, ids in GUARANTEES_OF.items() if ids[0] in guarantees]
    known = {name.lower(): name for name in ("all", *capabilities, *guarantees)}
    names = [name.strip() for words in given for name in words.split(",")]
    if unknown := [name for name in names if name.lower() not in known]:
        raise InvalidRequest(f"--require takes one of {' '.join(known.values())}: {unknown[0]!r}")
    return tuple(dict.fromkeys(known[name.lower()] for name in names))


def unmet(
    required: Iterable[str], capabilities: Collection[str], guarantees: Sequence[Guarantee]
) -> tuple[str, ...]:
    """Say what is missing for each requirement that is not met."""
    by_id, problems = {each.id: each for each in guarantees}, []
    for name in required:
        if name in GUARANTEES_OF and name not in capabilities:
            problems.append(f"the capability {name} is missing")
        elif name in by_id and by_id[name].status == "not supported":
            problems.append(f"{name} is not supported")
        else:
            ids = by_id if name == "all" else GUARANTEES_OF.get(name, [name])
            problems += [f"{each} is {gap}" for each in ids if (gap := _gap(by_id[each]))]
    return tuple(dict.fromkeys(problems))


def verdict(is_certified: bool, guarantees: Sequence[Guarantee]) -> str:
    """Such as "certified, except C1 to C4: not checked"."""
    if not is_certified:
        return "not certified"
    gaps: dict[str, list[str]] = {}
    for each in guarantees:
        if gap := _gap(each):
            gaps.setdefault(gap, []).append(each.id)
    exceptions = "; ".join(f"{_in_ranges(ids)}: {gap}" for gap, ids in gaps.items())
    return f"certified, except {exceptions}" if gaps else "certified"


def _gap(guarantee: Guarantee) -> str | None:
    # Every sandbox is expected to keep these, so say when one does not.
    if guarantee.status == "not supported" and guarantee.id not in OPTIONAL:
        return "not held"
    if guarantee.status == "not checked":
        return "not checked"
    has_gap = any(check.status == "not checked" for check in guarantee.checks)
    return "partly checked" if has_gap and guarantee.status == "held" else None


def _in_ranges(ids: list[str]) -> str:
    runs: list[list[str]] = []
    for name in ids:
        if runs and runs[-1][-1] == f"{name[0]}{int(name[1:]) - 1}":
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(run) for run in runs)
