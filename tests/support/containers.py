"""For tests of isolated targets: BusyBox roots, and real engines that are private to the tests.

Each engine has its own store, socket, and network and mount namespaces. Its containers can reach
one another, and a registry on the engine's own loopback, but nothing else.
"""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import pytest

import sandline
from tests.support.programs import TOOLS, need, need_root, unavailable

IMAGE = "localhost/busybox"
BASH_IMAGE = "localhost/bash"
DEBIAN_IMAGE = "localhost/debian"
REGISTRY = "127.0.0.1:5000"
_PODMAN_CONFIG = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{0}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{0}/networks"
"""
_REGISTRIES = f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n'
_ISOLATE = """
ip link set lo up && mount -t tmpfs none /run || exit
for path in /etc/docker /opt; do [ ! -d $path ] || mount -t tmpfs none $path; done
echo ready; read -r _
"""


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


def add_bash(root):
    """Give a BusyBox root this machine's bash."""
    libraries = subprocess.check_output(["ldd", need("bash")], text=True).split()
    for path in (word for word in libraries if word.startswith("/")):
        (copy := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shutil.copy(need("bash"), root / "bin")
    return root


def debian_root(root):
    """Fill `root` with what this machine's /usr needs around it, and return it.

    /bin holds a link to each program, so a test can remove one although /usr is read-only.
    """
    for name in ("bin", "etc", "tmp", "root", "usr"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for program in Path("/usr/bin").iterdir():
        (root / "bin" / program.name).symlink_to(program.resolve())
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("pam.d", "security"):  # for su
        shutil.copytree(f"/etc/{name}", root / "etc" / name)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:*:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    return root


def compose_plugin():
    """Compose 2, from among Docker's plugins."""
    places = [TOOLS, Path.home() / ".docker", "/usr/libexec/docker", "/usr/lib/docker"]
    found = [path for place in places for path in Path(place).glob("cli-plugins/docker-compose")]
    return found[0] if found else unavailable("needs Compose 2: run .ci/install")


@dataclass
class Engine:
    brand: str
    directory: Path
    namespaces: int
    """The id of a process that is in them."""
    stack: ExitStack
    command: list[str] = field(default_factory=list)
    """For the option `engine`."""
    has_registry: bool = False

    def __call__(self, *arguments, under=()):
        result = subprocess.run([*under, *self.command, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def inside(self, *argv):
        return [need("nsenter"), f"--target={self.namespaces}", "--net", "--mount", *map(str, argv)]

    def target(self, name, *, user=None, path=""):
        """Attaches to a container."""
        login = f"{user}@" if user else ""
        return f"{self.brand}://{login}{name}{path}?{self.query}"

    @property
    def query(self):
        return f"engine={quote(shlex.join(self.command))}"

    def new(self, query=f"image={IMAGE}"):
        """A target that makes a container."""
        return f"{self.brand}:?{self.query}&{query}"

    def project(self, query):
        """A target that starts a Compose project."""
        return f"compose:?{self.compose_query}&{query}"

    @property
    def compose_query(self):
        plugin = compose_plugin()
        return self.query + (f"&compose={quote(str(plugin))}" if self.brand == "podman" else "")

    def leftovers(self):
        """The containers, networks and volumes that Sandline has made and not removed."""
        listings = [["ps", "--all", "--format={{.Names}}"]]
        listings += [[kind, "ls", "--format={{.Name}}"] for kind in ("network", "volume")]
        names = [name for listing in listings for name in self(*listing).split()]
        # An anonymous volume's name is 64 digits.
        return sorted(name for name in names if name.startswith("sandline") or len(name) == 64)

    def import_root(self, root, name, *changes):
        archive = shutil.make_archive(str(self.directory / "root"), "tar", root)
        path = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"
        self("import", *(f"--change={change}" for change in (path, *changes)), archive, name)
        os.unlink(archive)

    def image_with_bash(self):
        if not self("images", "--quiet", BASH_IMAGE):
            self.import_root(add_bash(busybox_root(self.directory / "bash-root")), BASH_IMAGE)
        return BASH_IMAGE

    def debian_container(self, *flags):
        """Like `container`, with this machine's programs, Python among them."""
        if not self("images", "--quiet", DEBIAN_IMAGE):
            root = debian_root(self.directory / "debian-root")
            self.import_root(root, DEBIAN_IMAGE, "ENV PATH=/bin")
        return self.container("--volume=/usr:/usr:ro", *flags, image=DEBIAN_IMAGE)

    def publish(self):
        """Return the name of a new image, which is in the registry and not in the engine."""
        if not self.has_registry:
            storage = {"filesystem": {"rootdirectory": f"{self.directory}/registry"}}
            settings = {"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}}
            (path := self.directory / "registry.yml").write_text(json.dumps(settings))
            server = self.serve(need("docker-registry"), "serve", path)
            probe = self.inside(need("busybox"), "wget", "-qO-", f"http://{REGISTRY}/v2/")
            self.wait_for(server, lambda: not subprocess.run(probe, capture_output=True).returncode)
            self.has_registry = True
        self("tag", IMAGE, name := f"{REGISTRY}/image-{secrets.token_hex(4)}")
        self("push", name)
        self("rmi", name)
        return name

    def serve(self, *argv):
        """Run a server beside the engine, for as long as that lives."""
        with (self.directory / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            server = self.stack.enter_context(subprocess.Popen(self.inside(*argv), **streams))
        self.stack.callback(server.terminate)
        return server

    def assert_is_running(self, server):
        status, log = server.poll(), self.directory / "log"
        assert status is None, f"the daemon exited with {status}: {log.read_text()[-3000:]}"

    def wait_for(self, server, is_ready):
        while not is_ready():
            if server.poll() is not None:
                log = self.directory / "log"
                unavailable(f"a server did not start: {log.exists() and log.read_text()[-500:]}")
            time.sleep(0.02)

    @contextmanager
    def container(self, *flags, name=None, image=IMAGE):
        """Yield the name of a running container. `flags` are for `run`."""
        name = name or f"box-{secrets.token_hex(4)}"
        # A shell reaps orphans, whose zombies would otherwise use up Podman's 2,048 processes.
        init = ["sh", "-c", "sleep 7200 & wait"]
        flags = [f"--name={name}", "--network=none", "--stop-timeout=0", *flags]
        self("run", "--detach", *flags, image, *init)
        try:
            yield name
        finally:
            self.remove(name)

    def remove(self, *names):
        apart = []
        if self.brand == "podman":
            # `rm` signals the pid of any exec whose conmon a test has killed, though the pid may be
            # another process's by now. So it runs where it can see no other process.
            apart = [need("unshare"), "--pid", "--fork", need("setsid")]
            # If such a pid is in use, this stops the container but reports an error.
            stop = [*self.command, "stop", "--ignore", "--time=0", *names]
            subprocess.run(stop, stdout=subprocess.DEVNULL)
        self("rm", "--force", *names, under=apart)

    @contextmanager
    def api(self):
        """Have Podman serve Docker's API, and yield the value for DOCKER_HOST."""
        path = self.directory / f"api-{secrets.token_hex(2)}"
        serve = [*self.command, "system", "service", "--time=0", f"unix://{path}"]
        with subprocess.Popen(serve, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                self.wait_for(server, lambda: _accepts(path))
                yield f"unix://{path}"
            finally:
                server.kill()

    @property
    def variables(self):
        """Those that point Docker's own client at this daemon."""
        socket = f"unix://{self.directory}/socket"
        return {"DOCKER_HOST": socket, "DOCKER_CONFIG": f"{self.directory}/client"}

    def remove_containers(self):
        if ids := self("ps", "--all", "--quiet").split():
            self.remove(*ids)


@contextmanager
def podman():
    with _private("podman") as engine:
        directory = engine.directory
        (directory / "containers.conf").write_text(_PODMAN_CONFIG.format(directory))
        (directory / "registries.conf").write_text(_REGISTRIES)
        engine.command = engine.inside(
            *("env", f"CONTAINERS_CONF={directory}/containers.conf"),
            f"CONTAINERS_REGISTRIES_CONF={directory}/registries.conf",
            *(need("podman"), f"--root={directory}/store", f"--runroot={directory}/run"),
            "--storage-driver=overlay",
        )
        yield _with_image(engine)


@contextmanager
def docker():
    with _private("docker") as engine:
        directory = engine.directory
        settings = {
            "hosts": [engine.variables["DOCKER_HOST"]],
            "data-root": f"{directory}/store",
            "exec-root": f"{directory}/run",
            "pidfile": f"{directory}/pid",
            "init-path": need("tini-static"),
            "default-ulimits": {"nofile": {"Name": "nofile", "Soft": 1024, "Hard": 1024}},
            "default-address-pools": [{"base": "172.20.0.0/16", "size": 24}],
        }
        (directory / "daemon.json").write_text(json.dumps(settings))
        (directory / "client/cli-plugins").mkdir(parents=True)
        (directory / "client/cli-plugins/docker-compose").symlink_to(compose_plugin())
        need("containerd")
        daemon = engine.serve(
            *("env", f"PATH={TOOLS}/bin:{os.environ['PATH']}:/usr/sbin"),
            *(need("dockerd"), f"--config-file={directory}/daemon.json"),
        )
        engine.wait_for(daemon, lambda: _accepts(directory / "socket"))
        engine.command = ["env", *map("=".join, engine.variables.items()), need("docker")]
        yield _with_image(engine)
        engine.assert_is_running(daemon)


@contextmanager
def _private(brand):
    need_root()
    need("runc"), need("ip"), need("iptables")
    with ExitStack() as stack:
        # Short, since the length of a socket's path is limited.
        name = tempfile.TemporaryDirectory(prefix="sl-", dir="/tmp", ignore_cleanup_errors=True)
        directory = Path(stack.enter_context(name))
        isolate = [need("unshare"), "--net", "--mount", "sh", "-c", _ISOLATE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(isolate, **pipes))
        if not holder.stdout.readline():
            unavailable(f"{brand} needs network and mount namespaces, which cannot be made here")
        yield Engine(brand, directory, holder.pid, stack)


def _with_image(engine):
    try:
        engine.import_root(busybox_root(engine.directory / "root"), IMAGE)
        engine("run", "--rm", "--network=none", IMAGE, "true")
    except AssertionError as error:
        unavailable(f"{engine.brand} does not work here: {error}")
    engine.stack.callback(engine.remove_containers)
    return engine


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(os.fspath(path)) == 0
