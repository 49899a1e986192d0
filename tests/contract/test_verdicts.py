"""What a verdict admits to, and what --require makes of that."""

import pytest

from sandline_contract import LongTransportContract, TransportContract
from sandline_contract._certify.certificate import Check
from sandline_contract._certify.judging import is_certified, judge, required_tests
from sandline_contract._certify.verdicts import unmet, verdict


def judged(suite=TransportContract, **statuses):
    """Every test of the ordinary tier held, but for those whose names begin with a keyword."""
    checks = {}
    for test in required_tests(TransportContract):
        found = [status for start, status in statuses.items() if test[5:].startswith(start)]
        checks[test] = Check(test=test, status=found[0] if found else "held")
    return judge(suite, checks)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({}, "certified"),
        ({"C": "not supported", "D": "not supported"}, "certified"),
        ({"C5": "held", "C6": "held", "C": "not checked"}, "C1 to C4: not checked"),
        ({"C1_a_cut": "not checked", "D1_a_killed": "not checked"}, "D1, C1: not checked"),
        ({"F2_a_cut": "not checked", "C1": "not checked"}, "F2: partly checked; C1: not checked"),
    ],
)
def test_the_verdict_names_what_it_leaves_out(statuses, expected):
    guarantees = judged(**statuses)
    said = verdict(is_certified(guarantees), guarantees)
    assert said.removeprefix("certified, except ") == expected


def test_the_ordinary_tests_do_not_earn_the_long_tier():
    assert not is_certified(judged(LongTransportContract))


@pytest.mark.parametrize(
    ("required", "problems"),
    [
        (["terminal", "S1"], ()),
        (["snapshot", "D2"], ("the capability snapshot is missing", "D2 is not supported")),
        (["link"], ("C3 is not checked",)),
        (["all"], ("F2 is partly checked", "C3 is not checked")),
    ],
)
def test_what_is_required_must_be_there_and_be_checked(required, problems):
    guarantees = judged(D2="not supported", C3="not checked", F2_a_cut="not checked")
    assert unmet(required, {"terminal", "link"}, guarantees) == problems


def test_an_unmet_requirement_refuses_the_certificate(certify):
    result = certify("local", "--only=S2", "--require=Snapshot,c1")
    assert result.certificate["required"] == ["snapshot", "C1"]
    assert "NOT certified; the capability snapshot is missing, and was required" in result.text
