"""No faulty plugin earns a certificate."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest

from sandline_contract import LongTransportContract, ProviderContract
from sandline_contract._certify.judging import required_tests
from tests.contract.gallery import honest, providers, transports  # noqa: F401

# The faults that started this project run in the ordinary suite.
_FIRST = ["CutsStdinShort", "LosesTheTailAtExit", "WaitDeadlocks", "CountsCharacters"]
_FIRST += ["UsesACanonicalTerminal", "TakesAMalformedCallForAnAnswer"]
_HANGS = {"WaitDeadlocks": 3, "UsesACanonicalTerminal": 5}


def faults(gallery):
    marks = dict.fromkeys(_FIRST, ()) | {"CutsCommandsAtAMinute": pytest.mark.matrix}
    return [
        pytest.param(name, test, marks=marks.get(name, pytest.mark.slow))
        for name, test in gallery.BREAKS.items()
    ]


def test_every_guarantee_has_a_test_and_a_faulty_plugin():
    contract = (Path(__file__).parents[2] / "docs/contract.md").read_text()
    listed = set(re.findall(r"^\| ([SWLFDNCP]\d) \|", contract, re.M))
    names = dir(LongTransportContract) + dir(ProviderContract)
    assert {name.split("_")[1] for name in names if name.startswith("test_")} == listed
    assert {test[:2] for test in (*honest.BREAKS.values(), *providers.BREAKS.values())} == listed


@pytest.mark.parametrize(("fault", "test"), faults(honest))
def test_a_faulty_transport_is_refused(certify, request, fault, test):
    target, guarantee = f"faulty:?fault={fault}", test[:2]
    only = [f"--only={n}" for n in required_tests(LongTransportContract) if n[5:].startswith(test)]
    if guarantee.startswith("C"):
        target += "&inner=" + quote(request.getfixturevalue("server").target(), safe="")
    result = certify(target, "--long", *only, "--timeout", _HANGS.get(fault, 150))
    assert (result.returncode, result.status[guarantee]) == (1, "failed"), result.text
    # In the test itself, and not while it was being set up.
    assert re.search(r"at: |it hung", result.text), result.text
    assert "scratch directory" not in result.text


@pytest.mark.parametrize(("fault", "guarantee"), faults(providers))
def test_a_faulty_provider_is_refused(certify, fault, guarantee):
    result = certify("--provider", "faulty", "--only", guarantee, FAULT=fault)
    assert (result.returncode, result.status[guarantee]) == (1, "failed"), result.text


@pytest.mark.matrix
@pytest.mark.parametrize("over_ssh", [False, True])
def test_the_gallerys_transport_is_certified_when_it_has_no_fault(certify, server, over_ssh):
    inner = "&inner=" + quote(server.target(), safe="") if over_ssh else ""
    result = certify(f"faulty:?fault=none{inner}", "--timeout=60")
    assert result.returncode == 0, result.text


def test_the_gallerys_provider_is_certified_when_it_has_no_fault(certify):
    result = certify("--provider", "faulty", FAULT="none")
    assert result.returncode == 0, result.text
    assert set(result.status.values()) == {"held"}
