"""A real gVisor sandbox, reached through `runsc exec`."""

import json
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support.programs import need, need_root


@contextmanager
def sandbox(program):
    """Give a target. It sees this machine's files read-only, and has a /tmp of its own."""
    need_root()
    runsc = need(program)
    process = {
        "user": {"uid": 0, "gid": 0},
        "args": [need("tini-static"), "--", "sleep", "3600"],
        "env": ["PATH=/usr/sbin:/usr/bin", "HOME=/tmp"],
        "cwd": "/tmp",
    }
    mounts = [{"destination": "/proc", "type": "proc"}, {"destination": "/tmp", "type": "tmpfs"}]
    config = {"process": process, "root": {"path": "/", "readonly": True}, "mounts": mounts}
    with tempfile.TemporaryDirectory(prefix="sandline-gvisor-") as name:
        directory = Path(name)
        (directory / "config.json").write_text(json.dumps({"ociVersion": "1.0.0", **config}))
        command = [runsc, "--root", f"{directory}/state", "--network=none", "--ignore-cgroups"]
        box = directory.name  # Debian 12's runsc makes a machine-wide socket of this name
        run = [*command, "run", "--detach", "--bundle", directory, box]
        subprocess.run(run, stdin=subprocess.DEVNULL, check=True)
        try:
            yield f"exec:?command={quote(shlex.join([*command, 'exec', box]))}"
        finally:
            subprocess.run([*command, "delete", "--force", box], check=True)
