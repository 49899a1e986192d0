"""The interpreter that a namespace with a root of its own is lent."""

import os
import sys

import pytest

import sandline
from tests.support.lending import add_accounts, assert_works, is_lent

# Further interpreters to try, such as conda's, separated as in PATH.
OTHERS = os.environ.get("SANDLINE_TEST_PYTHONS", "/usr/bin/python3").split(os.pathsep)


@pytest.mark.parametrize("python", [sys.executable, *filter(os.path.exists, OTHERS)])
async def test_it_runs_in_a_busybox_root(root, python, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    async with sandline.connect(f"namespace:?root={add_accounts(root)}") as box:
        await assert_works(box)
        await assert_works(box, env={"LANG": "de_DE.ISO-8859-1", "LD_LIBRARY_PATH": "/bin"})


@pytest.mark.parametrize("services", ["compat", "files systemd", "sss files"])
async def test_it_reads_the_roots_accounts_under_the_usual_name_services(root, services):
    (root / "etc/nsswitch.conf").write_text(f"passwd: {services}\ngroup: {services}\n")
    async with sandline.connect(f"namespace:?root={add_accounts(root)}") as box:
        await assert_works(box)


async def test_it_is_not_lent_where_it_is_not_wanted(root):
    for target, via in [
        ("namespace:", None),
        (f"namespace:?root={root}&launcher=sh", None),
        (f"namespace:?root={root}", "local"),
    ]:
        async with sandline.connect(target, via=via) as box:
            assert not await is_lent(box)
