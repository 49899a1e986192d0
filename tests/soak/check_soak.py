"""Mixed operations under random faults. docs/soak.md lists the variables that choose them."""

import os

import pytest

from tests.soak.rounds import Soak


@pytest.mark.timeout(0)  # each step has a limit of its own
async def test_mixed_operations_under_faults(lanes):
    soak = Soak(int(os.environ.get("SOAK_SEED", "1")))
    soak.resume_every = int(os.environ.get("SOAK_RESUME_EVERY", soak.resume_every))
    total = int(os.environ.get("SOAK_OPERATIONS", "540"))
    names = os.environ.get("SOAK_LANES", "").split() or lanes
    await soak.run([lanes[name] for name in names], total)

    print(f"\nseed {soak.seed}: {total:,} operations")
    print("faults:", dict(soak.faults.most_common()))
    print("outcomes:", dict(soak.outcomes.most_common()))
    print("failures:", len(soak.failures))
    if soak.failures:
        pytest.fail("\n".join(soak.failures), pytrace=False)
    assert soak.outcomes.total() == total
    assert soak.outcomes["done"] > total / 2
