"""For tests of the sandboxes that Sandline makes."""

import asyncio
import json
import secrets
import shlex
import sys
from contextlib import asynccontextmanager, suppress

from tests.support.containers import IMAGE
from tests.support.processes import until


class Spy:
    """An engine's command that notes each call, and first runs `script` with its arguments."""

    def __init__(self, engine, path):
        self._engine, self._path = engine, path
        self.log = path.with_suffix(".log")
        self.log.touch()
        self.intercept("")

    def intercept(self, script):
        real = shlex.join(self._engine.command)
        lines = [f'real() {{ {real} "$@"; }}', f'echo "$*" >>{self.log}', script]
        self._path.write_text("\n".join(["#!/bin/sh", *lines, f'exec {real} "$@"\n']))
        self._path.chmod(0o755)

    def new(self, query=f"image={IMAGE}"):
        return f"{self._engine.brand}:?engine={self._path}&{query}"

    def count(self, verb):
        return sum(line.startswith(f"{verb} ") for line in self.log.read_text().splitlines())


def write_context(directory, *lines, **files):
    """A build context that no other test has. Its image has a /stamp that each build changes."""
    stamp = f"RUN cat /proc/sys/kernel/random/uuid >/stamp # {secrets.token_hex(4)}"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "Dockerfile").write_text("\n".join([f"FROM {IMAGE}", *lines, stamp, ""]))
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def write_project(directory, top=None, **services):
    """A Compose file whose services have BusyBox and keep running, unless they say otherwise."""
    usual = {"command": "sleep 3600"}
    services = {
        name: usual | ({} if "build" in service else {"image": IMAGE}) | service
        for name, service in services.items()
    }
    (path := directory / "compose.yaml").write_text(
        json.dumps({"services": services} | (top or {}))
    )
    return path


def assert_nothing_is_left(request, leftovers):
    # That contract test ends with the sandbox's processes, while the reaper is still at work.
    if request.node.originalname == "test_D1_a_killed_clients_sandbox_is_removed":
        with suppress(TimeoutError):
            asyncio.run(until(lambda: not leftovers()))
    assert leftovers() == []


async def sh(box, script, **more):
    return (await box.run(script, check=True, **more)).stdout.decode().strip()


_CLIENT = """
import asyncio, sys, sandline
async def main(target, via=None):
    async with sandline.connect(target, via=via):
        print("open", flush=True)
        await asyncio.Future()
asyncio.run(main(*sys.argv[1:]))
"""


@asynccontextmanager
async def client(target, via=None, *, wait=True):
    """A process that holds a sandbox open. It is killed when the block ends."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _CLIENT, target, *filter(None, [via])),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert not wait or await process.stdout.readline() == b"open\n"
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
