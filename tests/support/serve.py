"""`sandline serve` on loopback with throwaway keys, and the clients that talk to it."""

import asyncio
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh

import sandline
import sandline_ssh
from tests.support.programs import need
from tests.support.sshd import write_key

SANDLINE = [sys.executable, "-c", "from sandline.cli._main import main; main()"]
HOST = "me@127.0.0.1"


@dataclass
class Served:
    port: int
    keys: Path
    """Holds `client`, `authorized_keys`, `host_key` and `known_hosts`."""

    def target(self, port=None):
        query = f"identity={self.keys}/client&known_hosts={self.keys}/known_hosts"
        return f"ssh://{HOST}:{port or self.port}?{query}&config=/dev/null"

    def options(self, identity="client"):
        """For ssh, scp and sftp."""
        settings = [
            *(f"Port={self.port}", f"IdentityFile={self.keys / identity}"),
            *(f"UserKnownHostsFile={self.keys}/known_hosts", "StrictHostKeyChecking=yes"),
            *("IdentitiesOnly=yes", "IdentityAgent=none", "BatchMode=yes"),
            "KexAlgorithms=curve25519-sha256",
        ]
        return ["-F", "/dev/null", *(f"-o{setting}" for setting in settings)]

    def ssh(self, *command, flags=(), identity="client"):
        return [need("ssh"), *flags, *self.options(identity), HOST, *command]

    @property
    def remote_shell(self):
        """For rsync and git."""
        return shlex.join([need("ssh"), *self.options()])

    def connect(self, **settings):
        defaults = {
            "port": self.port,
            "username": "me",
            "client_keys": [self.keys / "client"],
            "known_hosts": str(self.keys / "known_hosts"),
            "config": None,
            "agent_path": None,
            "encoding": None,
        }
        return asyncssh.connect("127.0.0.1", **defaults | settings)


def make_keys(keys):
    keys.mkdir(exist_ok=True)
    write_key(keys / "client")
    (keys / "client.pub").rename(keys / "authorized_keys")
    return {"authorized_keys": keys / "authorized_keys", "host_key": keys / "host_key"}


def _trust(keys, host_key):
    # With no port, so that it also holds through a proxy.
    (keys / "known_hosts").write_text(f"127.0.0.1 {host_key}\n")


@asynccontextmanager
async def serving(box, keys, **settings):
    """The Python form, in front of an open sandbox."""
    async with sandline_ssh.serve(box, **make_keys(keys) | settings) as server:
        _trust(keys, server.host_key)
        yield Served(server.port, keys)


@asynccontextmanager
async def serving_target(target, keys, **settings):
    async with sandline.connect(target) as box, serving(box, keys, **settings) as served:
        yield served


@contextmanager
def serve_command(target, keys, *flags):
    """The command, in a process of its own. Yields `Served` and that process."""
    files = make_keys(keys)
    command = [*SANDLINE, "serve", "--on", target, "--port", "0", *flags]
    command += ["--authorized-keys", files["authorized_keys"], "--host-key", files["host_key"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            listening = process.stdout.readline()
            assert listening.startswith("Listening on 127.0.0.1 port "), listening
            _trust(keys, " ".join(process.stdout.readline().split()[-2:]))
            yield Served(int(listening.split()[-1]), keys), process
        finally:
            process.terminate()


@asynccontextmanager
async def started(argv, **settings):
    """A client program with pipes, killed if it outlasts the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*argv, **pipes | settings)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        if process.stdin:
            process.stdin.close()
        await process.communicate()


async def run(argv, input=b"", **settings):
    """Run a client program without blocking the loop that its server is on."""
    return await asyncio.to_thread(
        subprocess.run, argv, input=input, capture_output=True, timeout=120, **settings
    )


async def succeed(argv, input=b"", **settings):
    result = await run(argv, input, **settings)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout
