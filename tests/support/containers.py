"""For tests of isolated targets: BusyBox roots, and a real Podman with a store of its own."""

import os
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

import sandline
from sandline_contract import TransportContract
from tests.support.programs import need, need_root, unavailable

IMAGE = "localhost/busybox"
_CONFIG = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
netns = "none"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{0}/tmp"
[network]
network_config_dir = "{0}/networks"
"""


def part_of_the_contract(*beginnings):
    """A base class with only some of its tests, for a variant of a target that passes them all."""
    wanted = tuple(f"test_{beginning}" for beginning in beginnings)
    names = [name for name in dir(TransportContract) if name.startswith(wanted)]
    assert all(any(name.startswith(start) for name in names) for start in wanted)
    return type("Part", (), {name: getattr(TransportContract, name) for name in names})


async def refusal(kind, target, **settings):
    """The one-line message with which connecting fails."""
    with pytest.raises(kind) as caught:
        async with sandline.connect(target, **settings):
            pass
    assert str(caught.value).isprintable()
    return str(caught.value)


def busybox_root(root):
    """Fill `root` with the least that a sandbox needs, and return it."""
    for name in ("bin", "etc", "tmp", "root"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    shutil.copy(need("busybox"), root / "bin")
    for name in subprocess.check_output([need("busybox"), "--list"], text=True).split():
        if name != "busybox":
            (root / "bin" / name).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    return root


@dataclass
class Podman:
    directory: Path

    @property
    def command(self):
        """For the option `engine`."""
        store = [f"--root={self.directory}/store", f"--runroot={self.directory}/run"]
        config = f"CONTAINERS_CONF={self.directory}/containers.conf"
        state = f"--runtime-flag=root={self.directory}/runc"
        return ["env", config, need("podman"), *store, state, "--storage-driver=vfs"]

    def __call__(self, *arguments):
        result = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def target(self, name, *, user=None, path=""):
        login = f"{user}@" if user else ""
        return f"podman://{login}{name}{path}?engine={quote(shlex.join(self.command))}"

    @contextmanager
    def container(self, *flags, name=None):
        """Yield the name of a running container. `flags` are for `podman run`."""
        name = name or f"box-{secrets.token_hex(4)}"
        # A shell reaps orphans, whose zombies would otherwise use up Podman's 2,048 processes.
        init = ["sh", "-c", "sleep 7200 & wait"]
        self("run", "--detach", f"--name={name}", *flags, IMAGE, *init)
        try:
            yield name
        finally:
            self("rm", "--force", "--ignore", "--time=0", name)

    @contextmanager
    def api(self):
        """Serve Docker's API, and yield the value for DOCKER_HOST."""
        path = self.directory / f"api-{secrets.token_hex(2)}"
        serve = [*self.command, "system", "service", "--time=0", f"unix://{path}"]
        with subprocess.Popen(serve, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while not _accepts(path):
                    assert server.poll() is None, "Podman's API service did not start"
                    time.sleep(0.02)
                yield f"unix://{path}"
            finally:
                server.kill()


@contextmanager
def podman():
    need_root()
    need("runc")
    # Short, since Podman limits the length of its socket paths.
    with tempfile.TemporaryDirectory(prefix="sl-", dir="/tmp", ignore_cleanup_errors=True) as name:
        engine = Podman(directory := Path(name))
        (directory / "containers.conf").write_text(_CONFIG.format(directory))
        root = busybox_root(directory / "root")
        try:
            engine("import", shutil.make_archive(str(root), "tar", root), IMAGE)
        except AssertionError as error:
            unavailable(f"Podman does not work here: {error}")
        try:
            yield engine
        finally:
            engine("rm", "--all", "--force", "--time=0")


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(os.fspath(path)) == 0
