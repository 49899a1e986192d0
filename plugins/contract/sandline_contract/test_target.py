"""Runs the transport suite against the target in an environment variable.

SANDLINE_TARGET=ssh://host pytest --pyargs sandline_contract
"""

import os

import pytest

from sandline_contract import TransportContract


class TestTarget(TransportContract):
    @pytest.fixture
    def target(self) -> str:
        if target := os.environ.get("SANDLINE_TARGET"):
            return target
        pytest.exit("set SANDLINE_TARGET to the target to test, such as local", returncode=2)
