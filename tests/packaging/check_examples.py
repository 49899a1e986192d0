"""The examples, as a third party's users would meet them."""

import ast
import json
import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_are_small_and_use_public_names_only():
    assert len((EXAMPLES / "transport/sandline_nice.py").read_text().splitlines()) < 60
    for source in EXAMPLES.rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "._" not in ast.unparse(node).replace(" ", "."), source


def test_the_examples_install_are_listed_and_certify(new_venv):
    venv = new_venv()
    copies = shutil.copytree(EXAMPLES, venv.work / "examples")
    venv.install("sandline-contract", *copies.iterdir())
    listed = json.loads(venv.run("sandline", "plugins", "--json"))["plugins"]
    assert {"nice", "acme"} <= {row["name"] for row in listed if not row["error"]}
    for candidate in ("nice:?level=5", "--provider=acme"):
        venv.run("sandline", "certify", candidate, "--timeout=60")
