"""The examples, as a third party's users would meet them."""

import ast
import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_are_small_and_use_public_names_only():
    assert len((EXAMPLES / "transport/sandline_nice.py").read_text().splitlines()) < 60
    for source in EXAMPLES.rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "._" not in ast.unparse(node).replace(" ", "."), source


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.matrix)])
def test_the_examples_install_are_listed_and_certify(new_venv, whole):
    venv = new_venv()
    copies = shutil.copytree(EXAMPLES, venv.work / "examples")
    venv.install("sandline-contract", *copies.iterdir())
    listed = json.loads(venv.run("sandline", "plugins", "--json"))["plugins"]
    assert {"nice", "acme"} <= {row["name"] for row in listed if not row["error"]}
    venv.run("sandline", "certify", "--provider=acme")
    certify = ["sandline", "certify", "nice:?level=5", "--timeout=60"]
    if whole:
        venv.run(*certify)
    else:  # the example changes only how a command starts
        printed = venv.attempt(*certify, "--only=L1", "--only=S2").stdout.decode()
        assert printed.count("  held") == 2, printed
