"""Each config leads Sandline where it leads the stock `ssh`."""

from contextlib import ExitStack

import pytest

from tests.ssh.differential.cases import CASES
from tests.ssh.differential.world import World

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))]


@pytest.fixture(scope="module")
def world():
    with ExitStack() as stack:
        yield World(stack)


@pytest.mark.parametrize("client", ["auto", pytest.param("openssh", marks=pytest.mark.matrix)])
def test_the_same_server_and_account_or_a_refusal(world, case, client):
    expected, said = world.log_in(case, "stock")
    assert case.leads_to in (expected, "either"), said
    found, said = world.log_in(case, client)
    assert found == expected, said
    assert case.says in said


def test_without_ssh_it_is_the_same_or_the_refusal_names_the_setting(world, case):
    found, said = world.log_in(case, "auto", path="/nonexistent")
    assert found == (None if case.needs_ssh else case.leads_to), said
    assert case.needs_ssh in said
