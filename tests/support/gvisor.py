"""A real gVisor sandbox, and a transport that reaches it through `runsc exec`."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.plugins import install
from tests.support.programs import need, need_root

_TRANSPORT = """
from contextlib import asynccontextmanager

from sandline.plugin import LauncherOptions, hookimpl, launch, open_local_shell

class options_model(LauncherOptions):
    runsc: str
    state: str

@hookimpl
@asynccontextmanager
async def sandline_connect(request):
    prefix = [request.options.runsc, "--root", request.options.state, "exec", "box"]
    async with launch(request, lambda shell: open_local_shell([*prefix, *shell.argv])) as made:
        yield made
"""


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
    with (
        tempfile.TemporaryDirectory(prefix="sandline-gvisor-") as name,
        pytest.MonkeyPatch.context() as patch,
    ):
        directory = Path(name)
        (directory / "config.json").write_text(json.dumps({"ociVersion": "1.0.0", **config}))
        install(directory / "site", "runsc", {"transports": "runsc = runsc"}, runsc=_TRANSPORT)
        patch.syspath_prepend(directory / "site")
        command = [runsc, "--root", directory / "state", "--network=none", "--ignore-cgroups"]
        run = [*command, "run", "--detach", "--bundle", directory, "box"]
        subprocess.run(run, stdin=subprocess.DEVNULL, check=True)
        try:
            yield f"runsc:?runsc={runsc}&state={directory}/state"
        finally:
            subprocess.run([*command, "delete", "--force", "box"], check=True)
