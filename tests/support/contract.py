"""Which tests CI runs, and which repetitions it leaves to `nox -s matrix`.

The whole contract runs once for each transport, and once more on SSH under the sh launcher. A
further launcher, shell, account or server is a variant, and CI runs only the tests that it can
affect. Likewise, CI runs every slow container test on Docker, and those marked `both_engines` on
Podman too.
"""

import pytest

from sandline_contract import TransportContract

# What the transport can affect when the sh launcher runs on it.
UNDER_SH = ("S1_every", "S2", "S8", "W3_a_s", "W3_exit", "W5_a_timeout_ends_a", "C1_a_cut")
UNDER_SH += ("W6_closing_leaves_no_process", "W7_a_blocked")


def variant(*beginnings):
    """Marks a contract class or parameter. Tests that begin otherwise get the mark `matrix`."""
    _test_names(beginnings)
    return pytest.mark.variant(*beginnings)


def counts(in_ci, in_full):
    """Gives a volume test a `count`: a small one in CI, and the full one in the matrix."""
    full = pytest.param(in_full, marks=pytest.mark.matrix)
    return pytest.mark.parametrize("count", [in_ci, full])


def mark_matrix(items):
    for item in items:
        mark = item.get_closest_marker("variant")
        if mark and item.originalname not in _test_names(mark.args):
            item.add_marker("matrix")
        on_podman = hasattr(item, "callspec") and item.callspec.params.get("engine") == "podman"
        marks = {mark.name for mark in item.iter_markers()}
        is_slow = "slow" in marks or item.path.name.startswith("check_")
        if on_podman and is_slow and "both_engines" not in marks:
            item.add_marker("matrix")


def part_of_the_contract(*beginnings):
    """A base class with only some of the tests, for a target on which the others cannot run."""
    tests = {name: getattr(TransportContract, name) for name in _test_names(beginnings)}
    return type("Part", (), tests)


def _test_names(beginnings):
    wanted = tuple(f"test_{beginning}" for beginning in beginnings)
    names = [name for name in dir(TransportContract) if name.startswith(wanted)]
    assert all(any(name.startswith(start) for name in names) for start in wanted)
    return names
