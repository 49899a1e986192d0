"""Real SSH servers on loopback, with throwaway keys and accounts.

Each runs under bubblewrap with an /etc/passwd of its own, so the machine's accounts are untouched.
It shares the machine's files and processes, so tests can look at them from outside.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from tests.support.processes import children
from tests.support.programs import need, need_root, unavailable

PASSWORD = "pa ss@word"
_PASSWORD_HASH = (
    "$6$sandline$b6u72fniyuTYzl1TJLYt6LGGTVld70LKAe6dhEmT0wI"
    "itzYViL5xwb2XXCc/78HdgaYFWOXEGyAUyU/oZqXEl."
)
_NOISY_RC = "echo Welcome; echo 'a warning' >&2; printf 'no newline'\n"
IS_ROOT = os.geteuid() == 0


@dataclass
class Server:
    port: int
    directory: Path
    """Holds the keys and homes. To the server, `small` and `volumes/mount` are 1 MiB disks."""
    pid: int = 0
    """That of the bubblewrap around it."""

    @property
    def identity(self):
        return self.directory / "client_key"

    @property
    def host_key(self):
        return (self.directory / "host_key.pub").read_text().strip()

    def home(self, user="bash"):
        return self.directory / "home" / user

    def from_outside(self, path):
        """The name by which others reach what the server sees at `path`."""
        server = children(self.pid)[0]
        return Path(f"/proc/{server}/root{path}")

    def target(self, user="bash", *, port=None, path=""):
        """Users are named after their shells: bash and dash, or root-bash and root-dash."""
        if user.startswith("root"):
            need_root()
        query = f"identity={self.identity}&known_hosts={self.directory}/known_hosts"
        return f"ssh://{user}@127.0.0.1:{port or self.port}{path}?{query}&config=/dev/null"


def free_port():
    """It is left in TIME_WAIT, so for a minute only a server that asks for it by number gets it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def write_key(path, algorithm="ssh-ed25519"):
    key = asyncssh.generate_private_key(algorithm)
    key.write_private_key(path)
    key.write_public_key(f"{path}.pub")
    path.chmod(0o600)
    return key


@contextmanager
def agent(path):
    """An empty SSH agent, whose socket is `path`."""
    with subprocess.Popen([need("ssh-agent"), "-D", "-a", path], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield path
        finally:
            process.terminate()


@contextmanager
def openssh(*settings, tools=None):
    """`settings` are sshd_config lines. `tools` is "busybox" for nothing else, or "bash" as sh."""
    with _machine() as server:
        write_key(server.directory / "host_key")
        lines = [
            *settings,
            f"ListenAddress 127.0.0.1:{server.port}",
            f"ListenAddress [::1]:{server.port}",
            f"HostKey {server.directory}/host_key",
            *("PidFile none", "StrictModes no", "UsePAM no", "PermitRootLogin yes"),
            "Subsystem sftp internal-sftp",
        ]
        (server.directory / "sshd_config").write_text("\n".join(lines) + "\n")
        with _serving(server, tools, [need("sshd"), "-D", "-e", "-f", "sshd_config"]):
            yield server


@contextmanager
def dropbear():
    with _machine() as server:
        key = server.directory / "host_key"
        made = subprocess.run(
            [need("dropbearkey"), "-t", "ed25519", "-f", key], capture_output=True, check=True
        )
        public = next(line for line in made.stdout.splitlines() if line.startswith(b"ssh-"))
        Path(f"{key}.pub").write_bytes(public)
        address = f"127.0.0.1:{server.port}"
        command = [need("dropbear"), "-F", "-E", "-r", key, "-p", address, "-P", "pid"]
        with _serving(server, None, command):
            yield server


@contextmanager
def _machine():
    directory = Path(tempfile.mkdtemp(prefix="sandline-sshd-"))
    directory.chmod(0o755)
    try:
        server = Server(free_port(), directory)
        write_key(server.identity)
        _make_accounts(server)
        yield server
    finally:
        shutil.rmtree(directory)


def _make_accounts(server):
    uid, gid = (54321, 54321) if IS_ROOT else (os.getuid(), os.getgid())
    accounts = {"bash": (uid, gid), "dash": (uid, gid), "root-bash": (0, 0), "root-dash": (0, 0)}
    passwd = ["root:x:0:0::/:/bin/sh", "nobody:x:65534:65534::/:/bin/false"]
    passwd += ["sshd:x:54320:65534::/:/bin/false"]
    for user, owner in accounts.items():
        home = server.home(user)
        (home / ".ssh").mkdir(parents=True)
        shutil.copy(f"{server.identity}.pub", home / ".ssh/authorized_keys")
        (home / ".bashrc").write_text(_NOISY_RC)
        for path in (home, home / ".ssh", home / ".ssh/authorized_keys"):
            path.chmod(0o755 if path.is_dir() else 0o644)
            if IS_ROOT:
                os.chown(path, *owner)
        shell = "/bin/" + user.removeprefix("root-")
        passwd.append(f"{user}:{_PASSWORD_HASH}:{owner[0]}:{owner[1]}::{home}:{shell}")
    (server.directory / "passwd").write_text("\n".join(passwd) + "\n")
    (server.directory / "group").write_text(f"root:x:0:\nusers:x:{gid}:\nnogroup:x:65534:\n")
    (server.directory / "mounted").touch()
    (server.directory / "mounted").chmod(0o666)


def _tool_mounts(directory, tools):
    if tools == "bash":
        return ["--ro-bind", need("bash"), os.path.realpath("/bin/sh")]
    if tools != "busybox":
        return []
    applets = directory / "applets"
    applets.mkdir()
    shutil.copy(need("busybox"), applets)
    for name in subprocess.check_output([need("busybox"), "--list"], text=True).split():
        if name != "busybox":
            (applets / name).symlink_to("busybox")
    (applets / "dash").write_text('#!/bin/sh\nexec sh "$@"\n')
    (applets / "dash").chmod(0o755)
    places = {os.path.realpath(place) for place in ("/bin", "/usr/bin", "/usr/local/bin")}
    return [word for place in places for word in ("--ro-bind", applets, place)]


@contextmanager
def _serving(server, tools, command):
    directory = server.directory
    (directory / "known_hosts").write_text(f"127.0.0.1,::1 {server.host_key}\n")
    command = [directory / word if word == "sshd_config" else word for word in command]
    wrapper = [
        *(need("bwrap"), "--dev-bind", "/", "/", "--die-with-parent", "--chdir", directory),
        *("--tmpfs", "/run", "--dir", "/run/sshd"),
        *("--ro-bind", directory / "passwd", "/etc/passwd"),
        *("--ro-bind", directory / "group", "/etc/group"),
        *("--perms", "0777", "--size", str(1 << 20), "--tmpfs", directory / "small"),
        *("--perms", "0777", "--tmpfs", directory / "volumes"),
        *("--perms", "0777", "--size", str(1 << 20), "--tmpfs", directory / "volumes/mount"),
        *("--bind", directory / "mounted", directory / "small/mounted"),
        *_tool_mounts(directory, tools),
    ]
    with (
        (directory / "log").open("wb") as log,
        subprocess.Popen([*wrapper, *command], stdin=subprocess.DEVNULL, stderr=log) as process,
    ):
        server.pid = process.pid
        try:
            while not _accepts(server.port):
                if process.poll() is not None:
                    unavailable(f"the server did not start: {(directory / 'log').read_text()}")
                time.sleep(0.01)
            yield
        finally:
            process.kill()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
