import json
import tempfile
from pathlib import Path

import pytest

from tests.support.plugins import install, sandline_cli

ROOT = Path(__file__).parents[2]


@pytest.fixture
def scratch():
    """The TMPDIR of `certify`, and so of a local sandbox. Other users must be able to enter it."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o1777)
        yield Path(directory)


@pytest.fixture
def certify(tmp_path, scratch):
    """Runs the command with the gallery installed. The result may have a `.certificate`."""
    groups = {
        "transports": "faulty = tests.contract.gallery.transports",
        "links": "faulty = tests.contract.gallery.transports:breakable",
        "providers": "faulty = tests.contract.gallery.providers",
    }
    install(tmp_path / "site", "gallery", groups)

    def run(*arguments, **env):
        env |= {"PYTHONPATH": f"{tmp_path}/site:{ROOT}", "TMPDIR": scratch}
        path = tmp_path / "certificate.json"
        result = sandline_cli("certify", *arguments, "--json", path, env=env, cwd=tmp_path)
        result.text = result.stdout.decode() + result.stderr.decode()
        if path.exists():
            result.stored = path.read_text()
            result.certificate = json.loads(result.stored)
            result.status = {g["id"]: g["status"] for g in result.certificate["guarantees"]}
        return result

    return run
