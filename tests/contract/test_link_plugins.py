"""The entry points that break a link. tests/container runs the contract through the containers'."""

import os
import subprocess
from importlib.metadata import entry_points
from unittest import mock

import pytest

from sandline_contract import Subject, program_link
from tests.support import daytona

_CUT = "test_C1_a_cut_fails_every_pending_call_and_the_next_reconnects"


def _checks(result):
    return {c["test"]: c["status"] for g in result.certificate["guarantees"] for c in g["checks"]}


def _link_of(scheme, subject):
    with entry_points(group="sandline.links")[scheme].load()(subject) as made:
        return made.link


def test_a_relayed_program_keeps_its_streams_and_its_status():
    data = os.urandom(1 << 20)
    with program_link() as (relay, _):
        argv = [*relay, "sh", "-c", "cat; echo warning >&2; exit 7"]
        result = subprocess.run(argv, input=data, capture_output=True)
    assert (result.returncode, result.stdout == data, result.stderr) == (7, True, b"warning\n")


def test_the_link_of_exec_can_be_cut(certify):
    result = certify("exec:?command=env", "--only", _CUT)
    assert _checks(result)[_CUT] == "held", result.text


@pytest.mark.slow
def test_the_link_to_daytona_can_be_cut_and_can_lose_a_message(certify):
    with daytona.stand_in() as service:
        result = certify(service.target("v0") + "&keepalive=1", "--only", _CUT, "--only", "C4")
    assert (_checks(result)[_CUT], result.status["C4"]) == ("held", "held"), result.text


@pytest.mark.parametrize("scheme", ["exec", "docker", "podman", "compose"])
def test_a_program_in_another_sandbox_is_not_claimed_to_be_breakable(scheme):
    target = f"{scheme}:?{'command' if scheme == 'exec' else 'engine'}=false"
    assert _link_of(scheme, Subject(target))
    assert not _link_of(scheme, Subject(target, via="local"))


def test_the_users_own_proxy_to_daytona_is_not_bypassed():
    with mock.patch.dict(os.environ, https_proxy="http://proxy.invalid"):
        assert not _link_of("daytona", Subject("daytona://box"))
