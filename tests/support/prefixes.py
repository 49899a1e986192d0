"""Real commands for `exec:`, in namespaces that are private to the tests."""

import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tests.support.processes import children
from tests.support.programs import need, need_root, unavailable

NEW_PLACES = {
    "pids": ["unshare", "--pid", "--fork", "--mount-proc"],
    "files": ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/run"],
}
"""Commands that make a new place each time."""
UIDS = {"root": 0, "me": 54331, "ci": 54332, "guarded": 54333, "nobody": 65534}
# The first line has Debian's defaults, and the second keeps the tests out of the machine's logs.
# With the third, sudo becomes flock in place of starting it, so the caller cannot signal it.
_SUDOERS = """
Defaults env_reset, use_pty, secure_path="/usr/sbin:/usr/bin:/sbin:/bin"
Defaults !fqdn, !syslog, !mailerpath
Defaults!/usr/bin/flock !use_pty, !pam_session, !pam_setcred
me ALL=(ci, nobody, root) NOPASSWD: ALL
me ALL=(guarded) ALL
"""
_MOUNT_ACCOUNTS = """
mount -t tmpfs none /run
install -d -m 700 -o 54331 /run/private
for name in passwd group sudoers; do mount --bind $name /etc/$name; done
"""


def target(*prefix):
    return f"exec:?command={quote(shlex.join(prefix))}"


@dataclass
class Accounts:
    """A view of this machine with the accounts of `UIDS`, and a sudoers file of its own.

    `me` may become `ci`, `nobody` and `root`, and needs a password to become `guarded`.
    Anyone may write in /run, but only `me` may enter /run/private.
    """

    enter: list[str]

    @property
    def as_me(self):
        ids = [f"--reuid={UIDS['me']}", f"--regid={UIDS['me']}", "--clear-groups"]
        return [*self.enter, need("setpriv"), *ids, "--reset-env"]

    def sudo(self, user):
        return [*self.as_me, "sudo", "-u", user]


@contextmanager
def accounts():
    need("sudo")
    files = {
        "passwd": "".join(f"{name}:*:{uid}:{uid}::/:/bin/sh\n" for name, uid in UIDS.items()),
        "group": "".join(f"{name}:*:{uid}:\n" for name, uid in UIDS.items()),
        "sudoers": _SUDOERS,
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
            Path(directory, name).chmod(0o444)
        with _holder(["--mount"], _MOUNT_ACCOUNTS, directory) as pid:
            yield Accounts([need("nsenter"), f"--target={pid}", "--mount"])


@contextmanager
def namespaces():
    """Yield an `nsenter` command that enters new PID, mount and network namespaces."""
    flags = ["--pid", "--fork", "--mount-proc", "--net", need("tini-static"), "--"]
    with _holder(flags, f"{need('ip')} link set lo up", "/") as pid:
        [init] = children(pid)
        yield [need("nsenter"), f"--target={init}", "--pid", "--mount", "--net"]


@contextmanager
def _holder(flags, setup, directory):
    need_root()
    argv = [need("unshare"), *flags, "sh", "-ec", f"{setup}\necho ready; read -r _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=directory, **pipes) as holder:
        if not holder.stdout.readline():
            unavailable("needs namespaces, which cannot be made here")
        yield holder.pid
