import os
import subprocess
import sys
import tempfile

import pytest

from sandline_contract import TransportContract
from tests.support.programs import need, need_root

# The interpreter may live where only root can read. It alone keeps the right to read there:
# clearing the ambient set (prctl 47, 4) denies that right to every command that it starts.
_PYTEST = (
    "import ctypes, sys, pytest; ctypes.CDLL(None).prctl(47, 4, 0, 0, 0); sys.exit(pytest.main())"
)
_BY_RIGHTS = "L3 or F2 or F3 or F4 or F5 or W5_a_timeout"


class TestLocal(TransportContract):
    @pytest.fixture
    def target(self):
        return "local"


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [_BY_RIGHTS, pytest.param(f"not ({_BY_RIGHTS})", marks=pytest.mark.matrix)],
    ids=["rights", "rest"],
)
def test_the_contract_holds_for_an_ordinary_user_too(tests):
    need_root()
    drop = ["--reuid=54322", "--regid=54322", "--clear-groups"]
    keep = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    arguments = ["-q", "-k", tests, "--pyargs", "sandline_contract", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 54322, 54322)
        result = subprocess.run(
            [need("setpriv"), *drop, *keep, sys.executable, "-c", _PYTEST, *arguments],
            env={"PATH": os.defpath, "HOME": home, "TMPDIR": home, "SANDLINE_TARGET": "local"},
            cwd=home,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
