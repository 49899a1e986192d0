"""A stand-in for Daytona on loopback, for the real SDK to talk to.

    with daytona.stand_in() as service:
        async with sandline.connect(service.target("v0")) as box: ...

It runs in a process of its own. Its sandboxes share this machine's files and processes.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from sandline_contract import FaultProxy
from tests.support import sshd
from tests.support.programs import need, unavailable

KEY = "stand-in-key"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # slow to make on 3.13
_NOISY_PROFILE = r"""
printf '\033[1;32mWelcome\033[0m\r\n'; echo 'a warning' >&2; printf 'no newline'
PS1='sandbox> '; HISTFILE=$HOME/.shell_history; SAVEHIST=100; export FROM_PROFILE=yes
"""


@dataclass
class StandIn:
    port: int
    home: Path

    def target(self, api="v2", *, path=""):
        """A sandbox that exists and is running."""
        return f"daytona://box{path}?api={api}"

    def control(self, action, **arguments):
        """Call a method of the server's `Controls`."""
        url = f"http://127.0.0.1:{self.port}/control/{action}"
        with _DIRECT.open(url, json.dumps(arguments).encode()) as response:
            return json.load(response)

    def created(self):
        """The sandboxes that clients made, each with its `request` and the `image` it runs."""
        state = self.control("state")
        made = [each for name, each in state["sandboxes"].items() if name.startswith("made-")]
        return [each | {"image": state["images"].get(each["image"])} for each in made]

    @contextmanager
    def link(self, round_trip=0):
        """Send the SDK through a proxy, and give the `LinkControl` for it."""
        with _Link(self, round_trip) as link, endpoint(link.port):
            yield link


class _Link(FaultProxy):
    def __init__(self, service, round_trip):
        super().__init__(service.port, round_trip=round_trip)
        self._service = service

    def drop_message(self):
        # From the middle of bulk output, so that it is the command's and no idle terminal's.
        self._service.control("drop", at_least=1024, after=20)


def endpoint(port):
    """Point every generation of the SDK at this port, in this process and its children."""
    url = f"http://127.0.0.1:{port}"
    settings = {"DAYTONA_V2_API_URL": url, "DAYTONA_V0_API_URL": url}
    # SDK 2 warns of this one, and SDK 0.x knows no other.
    settings["DAYTONA_API_URL"] = url if version("daytona").startswith("0.") else ""
    settings |= {"DAYTONA_API_KEY": KEY, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    return mock.patch.dict(os.environ, settings)


def plain_http_storage():
    """Let v0 upload what a Dockerfile copies to the stand-in, which has no TLS."""
    from obstore.store import S3Store

    def store(*, client_options, **settings):
        return S3Store(client_options=client_options | {"allow_http": True}, **settings)

    is_old = version("daytona").startswith("0.")
    module = "daytona._async.object_storage" if is_old else "daytona.v0._utils.environment"
    return mock.patch(f"{module}.S3Store", store)


def write_profiles(home):
    for name in (".profile", ".zshrc"):
        (home / name).write_text(_NOISY_PROFILE)


@contextmanager
def stand_in(shell="bash", *, tools=None):
    """`shell` is the login shell. `tools` is "busybox" for nothing else, or "bash" as sh."""
    with tempfile.TemporaryDirectory(prefix="sandline-daytona-") as name:
        directory, home = Path(name), Path(name, "home")
        directory.chmod(0o755)
        home.mkdir()
        write_profiles(home)
        program = "/bin/sh" if tools == "busybox" else need(shell)
        settings = {"shell": program, "home": str(home), "key": KEY, "run": secrets.token_hex(8)}
        command = [*_python(directory, tools), "-m", "daytona_stand_in", json.dumps(settings)]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # It ends, with all that it started, when its stdin does.
        with subprocess.Popen(command, env=environment, cwd=directory, **pipes) as server:
            port = int(server.stdout.readline() or unavailable("the stand-in did not start"))
            with endpoint(port):
                yield StandIn(port, home)


def _python(directory, tools):
    if not tools:
        return [sys.executable]
    # The mounts may hide the interpreter, so it is given a place outside the far side's PATH.
    python = directory / "python"
    python.touch()
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    return [
        *(need("bwrap"), "--dev-bind", "/", "/"),
        *("--ro-bind", os.path.realpath(sys.executable), python),
        *("--setenv", "PYTHONHOME", sys.base_prefix, "--setenv", "PYTHONPATH", path),
        *("--setenv", "LD_LIBRARY_PATH", f"{sys.base_prefix}/lib"),
        *sshd._tool_mounts(directory, tools),
        python,
    ]
