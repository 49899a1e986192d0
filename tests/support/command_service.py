"""A stand-in for a hosted sandbox that only runs command lines, and a transport for it.

It is as strict as real ones: no stdin, no exit status, trimmed text, caps on the command, the
output and the duration, and each call's process group is killed when the call returns.
"""

import asyncio
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from sandline.plugin import LauncherOptions, hookimpl, launch_polled
from sandline_contract import LinkControl

ENTRY_POINTS = {"transports": f"standin = {__name__}", "links": f"standin = {__name__}:link"}


class Service(LinkControl):
    def __init__(self):
        self.max_command = self.max_output = 120_000
        self.seconds, self.latency = 10, 0.002
        self.shell, self.env = ["sh"], None
        self.settings = {"max_command": self.max_command, "max_output": self.max_output}
        self.commands = []
        self.run = self.execute
        """Tests replace this to add a fault."""
        self._links, self._down_until, self._budget = {}, 0, None
        self._cut, self._silent = set(), set()

    async def execute(self, command):
        self.commands.append(command)
        await asyncio.sleep(self.latency)
        if len(command) > self.max_command:
            raise RuntimeError("413: the command is too long")
        pool = ThreadPoolExecutor(1)  # as on a server, the call goes on if its client gives up
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, self._execute, command)
        finally:
            pool.shutdown(wait=False)

    def _execute(self, command):
        with subprocess.Popen(
            [*self.shell, "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.env,
            start_new_session=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=self.seconds)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return output.decode(errors="replace")[: self.max_output].strip()

    async def call(self, command):
        """The service as seen through a network. A relay's calls count as one connection."""
        _, relay, operation, *_ = command.split(" ", 3)
        self._links[relay] = None
        if self._budget is not None:
            self._budget -= len(command) * 3 // 4
            if self._budget < 0:
                self._budget = None
                self.cut()
        self._check(relay, operation)
        output = "" if relay in self._silent else await self.run(command)
        if relay in self._silent:
            await asyncio.Future()
        self._check(relay, operation)
        return output

    def _check(self, relay, operation):
        if time.monotonic() < self._down_until or (relay in self._cut and operation != "stop"):
            raise RuntimeError("502: bad gateway")

    def cut(self):
        self._cut |= self._links.keys() - {"-c"}

    def cut_after(self, size):
        self._budget = size

    def cut_for(self, seconds):
        self.cut()
        self._down_until = time.monotonic() + seconds

    def silence(self):
        self._silent |= self._links.keys() - {"-c"}

    def cut_when_idle(self, seconds):
        self.seconds = seconds


current = Service()
options_model = LauncherOptions
accepts_host = False


@hookimpl
@asynccontextmanager
async def sandline_connect(request):
    async with launch_polled(request, current.call, **current.settings) as connection:
        yield connection


@contextmanager
def link(subject):
    global current
    current = Service()
    yield replace(subject, link=current)
