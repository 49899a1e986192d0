"""No faulty plugin earns a certificate."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest

from sandline_contract import ProviderContract, TransportContract
from tests.contract.gallery import providers, transports

# The faults that started this project run in the ordinary suite.
_FIRST = ["CutsStdinShort", "LosesTheTailAtExit", "WaitDeadlocks", "CountsCharacters"]
_FIRST += ["UsesACanonicalTerminal", "TakesAMalformedCallForAnAnswer"]
_HANGS = {"WaitDeadlocks": 3, "UsesACanonicalTerminal": 5}


def faults(gallery):
    return [
        pytest.param(name, guarantee, marks=[] if name in _FIRST else pytest.mark.slow)
        for name, guarantee in gallery.BREAKS.items()
    ]


def test_every_guarantee_has_a_test_and_a_faulty_plugin():
    contract = (Path(__file__).parents[2] / "docs/contract.md").read_text()
    listed = set(re.findall(r"^\| ([SWLFDNCP]\d) \|", contract, re.M))
    names = dir(TransportContract) + dir(ProviderContract)
    assert {name.split("_")[1] for name in names if name.startswith("test_")} == listed
    assert {*transports.BREAKS.values(), *providers.BREAKS.values()} == listed


@pytest.mark.parametrize(("fault", "guarantee"), faults(transports))
def test_a_faulty_transport_is_refused(certify, request, fault, guarantee):
    target = f"faulty:?fault={fault}"
    if guarantee.startswith("C"):
        target += "&inner=" + quote(request.getfixturevalue("server").target(), safe="")
    result = certify(target, "--only", guarantee, "--timeout", _HANGS.get(fault, 90))
    assert (result.returncode, result.status[guarantee]) == (1, "failed"), result.text
    # In the test itself, and not while it was being set up.
    assert re.search(r"at: |it hung", result.text), result.text
    assert "scratch directory" not in result.text


@pytest.mark.parametrize(("fault", "guarantee"), faults(providers))
def test_a_faulty_provider_is_refused(certify, fault, guarantee):
    result = certify("--provider", "faulty", FAULT=fault)
    assert (result.returncode, result.status[guarantee]) == (1, "failed"), result.text


@pytest.mark.slow
@pytest.mark.parametrize("over_ssh", [False, pytest.param(True, marks=pytest.mark.matrix)])
def test_the_gallerys_transport_is_certified_when_it_has_no_fault(certify, server, over_ssh):
    inner = "&inner=" + quote(server.target(), safe="") if over_ssh else ""
    result = certify(f"faulty:?fault=none{inner}")
    assert result.returncode == 0, result.text


def test_the_gallerys_provider_is_certified_when_it_has_no_fault(certify):
    result = certify("--provider", "faulty", FAULT="none")
    assert result.returncode == 0, result.text
    assert set(result.status.values()) == {"held"}
