"""With the `dd` of uutils. Debian 12's, 0.0.17, reads too much and holds output back."""

import os
import random

import pytest

import sandline
from tests.support.programs import need


@pytest.fixture(autouse=True)
def uutils_dd(tmp_path, monkeypatch):
    (tmp_path / "dd").symlink_to(need("coreutils"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


async def test_the_python_launcher_works_on_a_terminal():
    data = random.randbytes(300_000)
    async with sandline.connect("pty:") as box:
        assert (await box.run("cat", input=data)).stdout == data


@pytest.mark.parametrize("target", ["pty:", "local"])
async def test_the_sh_launcher_names_the_cause(target):
    with pytest.raises(sandline.ConnectFailed, match=r"its dd .*uutils.*; install"):
        async with sandline.connect(f"{target}?launcher=sh"):
            pass
