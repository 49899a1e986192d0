"""The outside programs that tests need."""

import os
import shutil

import pytest

_PACKAGES = {
    "bwrap": "bubblewrap",
    "busybox": "busybox-static",
    "docker": "docker.io",
    "docker-compose": "docker-compose",
    "dropbear": "dropbear-bin",
    "dropbearkey": "dropbear-bin",
    "node": "nodejs",
    "nsenter": "util-linux",
    "ps": "procps",
    "scp": "openssh-client",
    "sftp": "openssh-client",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "ssh-add": "openssh-client",
    "ssh-agent": "openssh-client",
    "sshd": "openssh-server",
}


def unavailable(reason):
    """Skip, except under CI, where everything is installed and a skip would hide a gap."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(program):
    """The program's full path."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return path or unavailable(f"needs {program}: install {_PACKAGES.get(program, program)}")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
