"""The docs' examples run, and their lists match the code."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandline._launcher.warden import TOOLS
from tests.contract import certificates
from tests.support.plugins import install

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page in ("README.md", "docs/guide.md")
        for number, code in enumerate(examples(page))
    ],
)
def test_an_example_runs(example, tmp_path):
    program = f"""
import asyncio, sandline
pending = eval(compile({example!r}, "example", "exec", {ast.PyCF_ALLOW_TOP_LEVEL_AWAIT}))
if pending:
    asyncio.run(pending)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_walk_through_shows_the_example_transport_and_its_tests_run(tmp_path):
    transport, tests = examples("docs/plugins.md")
    assert transport == (ROOT / "examples/transport/sandline_nice.py").read_text()
    install(tmp_path, "nice", {"transports": "nice = nice"}, nice=transport, test_nice=tests)
    subprocess.run([sys.executable, "-m", "pytest", "-k", "S2"], cwd=tmp_path, check=True)


def test_the_table_of_plugins_is_what_their_certificates_say():
    assert certificates.table() in (ROOT / "docs/contract.md").read_text()


def test_the_listed_tools_are_those_that_the_launcher_asks_for():
    assert f"\n{TOOLS}\n" in (ROOT / "docs/targets.md").read_text()
