"""The outside programs that tests need."""

import os
import shutil
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"
"""Where .ci/install puts the programs that Debian 12 lacks."""
_PACKAGES = {
    "bwrap": "bubblewrap",
    "busybox": "busybox-static",
    "coreutils": "rust-coreutils",
    "docker": "docker.io",
    "docker-compose": "docker-compose",
    "dockerd": "docker.io",
    "dropbear": "dropbear-bin",
    "dropbearkey": "dropbear-bin",
    "ip": "iproute2",
    "node": "nodejs",
    "nsenter": "util-linux",
    "ps": "procps",
    "runsc-2024": "it with .ci/install",
    "scp": "openssh-client",
    "sftp": "openssh-client",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "ssh-add": "openssh-client",
    "ssh-agent": "openssh-client",
    "sshd": "openssh-server",
    "tini-static": "tini",
}


def unavailable(reason):
    """Skip, except under CI, where everything is installed and a skip would hide a gap."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(program):
    """The program's full path."""
    path = shutil.which(program, path=f"{TOOLS}/bin:{os.environ['PATH']}:/usr/sbin:/sbin")
    return path or unavailable(f"needs {program}: install {_PACKAGES.get(program, program)}")


def python_directories():
    """What a namespace must mount to run this interpreter, through each link that leads to it."""
    places, path = {sys.prefix, sys.base_prefix}, Path(sys.executable)
    while path.is_symlink():
        places.add(str(path.parent))
        path = Path(os.path.normpath(path.parent / path.readlink()))
    known = {*places, "/usr", "/bin", "/etc"}
    return {p for p in places - {"/usr", "/bin"} if known.isdisjoint(map(str, Path(p).parents))}


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
