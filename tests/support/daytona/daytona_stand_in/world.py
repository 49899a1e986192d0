"""The stand-in's sandboxes and terminals, and what tests can do to them."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import WSMsgType, web

A_TIME = "2026-01-01T00:00:00Z"
MESSAGE_CAP = 64 << 10
WORLD = web.RequestKey("world")
_SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/sys", "/usr")


@dataclass
class Image:
    id: str
    name: str | None = None
    ref: str | None = None
    dockerfile: str | None = None
    files: dict = field(default_factory=dict)
    region: str = "us"
    status: str = "building"
    error: str | None = None


@dataclass
class Sandbox:
    id: str
    name: str = ""
    running: bool = True
    starting: bool = False
    saving: bool = False
    request: dict = field(default_factory=dict)
    policy: dict = field(default_factory=dict)
    renewed: float = field(default_factory=time.monotonic)
    activity: int = 0
    image: str | None = None
    key: str | None = None
    refused_deletions: int = 0


class Terminal:
    """A login shell on a real PTY, which is read as fast as it writes."""

    def __init__(self, world, sandbox, on_output, on_exit):
        self.sandbox = sandbox
        self._world, self._on_output, self._on_exit = world, on_output, on_exit
        self._loop = asyncio.get_running_loop()
        self._master, slave = os.openpty()
        environment = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": world.home,
            "TERM": "xterm-256color",
            **sandbox.request.get("env", {}),
            "STAND_IN": f"{world.run}/{sandbox.id}",
        }

        def take_terminal():
            os.login_tty(slave)
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
                signal.signal(number, signal.SIG_DFL)

        argv = [world.shell, "-i", "-l"]
        if (disk := world.disks / sandbox.id).exists():
            mounts = ["--bind", disk, "/", "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc"]
            mounts += ["--bind", disk / "shm", "/dev/shm"]
            mounts += [word for name in _SYSTEM for word in ("--ro-bind-try", name, name)]
            argv = [world.bwrap, *mounts, *argv]
        self.process = subprocess.Popen(
            argv, env=environment, cwd=world.home, preexec_fn=take_terminal
        )
        os.close(slave)
        os.set_blocking(self._master, False)
        self._pidfd = os.pidfd_open(self.process.pid)
        self._writable = asyncio.Event()
        self._matches = 0
        self._loop.add_reader(self._master, self._read)
        self._loop.add_reader(self._pidfd, self._reap)

    def _read(self):
        try:
            data = os.read(self._master, 32 << 10)
        except BlockingIOError:
            return
        except OSError:
            self._loop.remove_reader(self._master)
            return
        world, drop = self._world, self._world.drop
        if world.recording is not None:
            world.recording += data
        if drop and len(data) >= drop["at_least"] and drop["holding"].encode() in data:
            self._matches += 1
            if self._matches > drop["after"]:
                world.drop, self._matches = None, 0
                return
        self._on_output(data)

    def _reap(self):
        """Without draining the PTY, as in the daemon."""
        self._loop.remove_writer(self._master)
        for descriptor in (self._master, self._pidfd):
            self._loop.remove_reader(descriptor)
            os.close(descriptor)
        self._writable.set()
        self._on_exit(self.process.wait())

    async def type_from(self, socket):
        async for message in socket:
            if message.type not in (WSMsgType.BINARY, WSMsgType.TEXT):
                return
            data = message.data if message.type == WSMsgType.BINARY else message.data.encode()
            while data and self.process.returncode is None:
                try:
                    data = data[os.write(self._master, data) :]
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(self._master, self._writable.set)
                    await self._writable.wait()
                    if self.process.returncode is None:
                        self._loop.remove_writer(self._master)
                except OSError:
                    break

    def kill(self):
        """SIGKILL for the shell and its descendants."""
        doomed = [self.process.pid] if self.process.returncode is None else []
        for pid in doomed:
            with suppress(OSError):
                doomed += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        for pid in doomed:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class World:
    def __init__(self, shell, home, key, run):
        self.shell, self.home, self.key, self.run = shell, home, key, run
        self.disks = Path(home).with_name("disks")
        self.opened = set()
        self.flowing, self.answering = asyncio.Event(), asyncio.Event()
        self.building = asyncio.Event()
        Controls(self).reset()

    def find(self, request):
        name = request.match_info["sandbox"]
        for sandbox in self.sandboxes.values():
            if name in (sandbox.id, sandbox.name):
                policy = sandbox.policy
                if time.monotonic() - sandbox.renewed > policy.get("timeout_seconds", 1e9):
                    sandbox.running = False
                    if policy["on_timeout"] == "delete":
                        self.delete(sandbox)
                        break
                return sandbox
        raise refusal(404, "NOT_FOUND", f"Sandbox {name} not found")

    def find_running(self, request):
        sandbox = self.find(request)
        if not sandbox.running:
            raise refusal(409, "SANDBOX_NOT_RUNNING", "Sandbox is not running")
        return sandbox

    def find_terminal(self, request):
        if request.match_info["terminal"] not in self.terminals:
            raise refusal(404, "PROCESS_NOT_FOUND", "No such terminal")
        return self.terminals[request.match_info["terminal"]]

    def find_image(self, name):
        for image in self.images.values():
            if name in (image.id, image.name):
                return image
        raise refusal(404, "IMAGE_NOT_FOUND", f"Image {name} not found")

    def build(self, **content):
        """Start a pull or a build."""
        self.builds += 1
        image = Image(f"img_{secrets.token_hex(8)}", **content)
        self.images[image.id] = image
        self.finish_builds()
        return image

    def finish_builds(self):
        for image in self.images.values():
            if image.status == "building" and self.building.is_set():
                image.status = "failed" if self.build_error else "ready"
                image.error = self.build_error

    async def create(self, body, **fields):
        self.creations += 1
        name = f"made-{self.creations}"
        await self.answering.wait()
        sandbox = Sandbox(name, body.get("name") or "", request=body, **fields)
        sandbox.policy, sandbox.starting = dict(body.get("lifecycle_policy", {})), self.never_start
        self.sandboxes[sandbox.id] = sandbox
        self.copy_disk(sandbox.image or "none", sandbox.id)
        return sandbox

    def copy_disk(self, source, destination):
        if not self.bwrap:
            return
        if not (disk := self.disks / source).exists():
            shutil.copytree(self.home, f"{disk}{self.home}")
            for name in ("tmp", "var/tmp", "shm"):
                (disk / name).mkdir(parents=True, exist_ok=True)
                (disk / name).chmod(0o1777)
        subprocess.run(["cp", "-aT", source, destination], cwd=self.disks, check=True)

    def delete(self, sandbox):
        del self.sandboxes[sandbox.id]
        self.end_processes(f"{sandbox.id}\0")

    def end_processes(self, sandbox=""):
        mark = f"STAND_IN={self.run}/{sandbox}".encode()
        for _ in range(2):
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    if mark in (process / "environ").read_bytes():
                        os.kill(int(process.name), signal.SIGKILL)


class Controls:
    def __init__(self, world):
        self._world = world

    def reset(self):
        world = self._world
        world.sandboxes = {"box": Sandbox("box"), "stopped": Sandbox("stopped", running=False)}
        shutil.rmtree(world.disks, ignore_errors=True)
        world.bwrap = world.drop = world.recording = world.refusal = None
        world.creations = world.overflows = world.longest_queue = 0
        world.never_start = world.quota_spent = False
        world.images = {"img_base": Image("img_base", "base", status="ready")}
        world.terminals, world.uploads, world.storage, world.busy = {}, {}, {}, []
        world.builds, world.build_error = 0, None
        world.building.set()
        world.flowing.set()
        world.answering.set()

    def state(self):
        world = self._world
        return {
            "sandboxes": {name: vars(sandbox) for name, sandbox in world.sandboxes.items()},
            "terminals": {name: each.process.pid for name, each in world.terminals.items()},
            "images": {name: vars(image) for name, image in world.images.items()},
            "builds": world.builds,
            "creations": world.creations,
            "overflows": world.overflows,
            "longest_queue": world.longest_queue,
            "recording": (world.recording or b"").decode("latin-1"),
        }

    def give_disks(self, bwrap):
        """Give each sandbox a root of its own, around this machine's programs."""
        self._world.bwrap = bwrap
        self._world.copy_disk("none", "box")

    def record(self):
        """Keep all terminal output, and every request's line, headers and body."""
        self._world.recording = bytearray()

    def drop(self, at_least=0, holding="", after=0):
        """Lose one message: the first to match after `after` others on its terminal."""
        self._world.drop = {"at_least": at_least, "holding": holding, "after": after}

    def stall(self, on=True):
        """Send no output, as if the network were congested."""
        (self._world.flowing.clear if on else self._world.flowing.set)()

    def hold_creation(self, on=True):
        (self._world.answering.clear if on else self._world.answering.set)()

    def never_start(self):
        """In v0 such a sandbox fails at last, once it has refused two deletions."""
        self._world.never_start = True

    def hold_builds(self, on=True):
        (self._world.building.clear if on else self._world.building.set)()
        self._world.finish_builds()

    def fail_builds(self, words):
        """Until this is called with None, every pull and build ends in this error."""
        self._world.build_error = words

    def spend_quota(self):
        self._world.quota_spent = True

    def be_busy(self, answers):
        """Answer v2's next creations with these: a status and `Retry-After`, or "lost"."""
        self._world.busy = answers

    def refuse(self, status, code, method=None):
        self._world.refusal = (status, code, method)

    def relent(self):
        self._world.refusal = None

    def stop(self, name):
        self._world.sandboxes[name].running = False

    def set_policy(self, **policy):
        sandbox = self._world.sandboxes["box"]
        sandbox.policy, sandbox.renewed = policy, time.monotonic()


class Refusal(Exception):
    pass


def refusal(status, code, message):
    body = {"statusCode": status, "code": code, "message": message}
    if code and code.startswith("IMAGE_"):
        body["source"] = "DAYTONA_API"  # by which the SDK picks the error's class
    return Refusal(web.json_response(body | {"retry_after_seconds": 7}, status=status))


async def accept_socket(request):
    socket = web.WebSocketResponse(
        max_msg_size=MESSAGE_CAP + 1,
        compress=False,
        timeout=1,
        protocols=["X-Daytona-Pty-Exit-Control"],
    )
    await socket.prepare(request)
    return socket
