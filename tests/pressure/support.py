import asyncio
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import sandline
from tests.support.processes import is_alive

HANG_SECONDS = 35
SLOW_LINK = 125_000
"""1 Mbit/s, in bytes."""


@asynccontextmanager
async def connect(target, launcher, **options):
    async with sandline.connect(target, options={"launcher": launcher, **options}) as box:
        assert box.launcher == launcher
        yield box


async def bounded(call, seconds=HANG_SECONDS):
    """Await a call, and fail if it hangs."""
    async with asyncio.timeout(seconds) as limit:
        try:
            return await call
        finally:
            assert not limit.expired(), f"it hung for {seconds} s"


class Container:
    """A running container, watched and limited from outside."""

    def __init__(self, engine, name, launcher):
        self._engine, self._name, self._launcher = engine, name, launcher
        first = engine("inspect", "--format={{.State.Pid}}", name)
        rows = [row.split(":", 2) for row in Path(f"/proc/{first}/cgroup").read_text().split()]
        groups = {controller: path for _, controller, path in rows}
        path = f"/pids{groups['pids']}" if "pids" in groups else groups[""]
        self._cgroup = Path(f"/sys/fs/cgroup{path}")
        self._own = self.processes()

    def connect(self, **options):
        return connect(self._engine.target(self._name), self._launcher, **options)

    def run(self, *argv):
        return self._engine("exec", self._name, *argv)

    def processes(self):
        """The arguments of each live process, by its id."""
        found = {}
        for pid in (self._cgroup / "cgroup.procs").read_text().split():
            with suppress(FileNotFoundError, ProcessLookupError):
                if is_alive(pid):
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        return found

    def sleepers(self):
        """How many `sleep 90` are alive."""
        return list(self.processes().values()).count(["sleep", "90"])

    def leftovers(self):
        return [argv for pid, argv in self.processes().items() if pid not in self._own]

    async def settled(self):
        """Return the number of processes, once the launcher has started its reserve."""
        counts = []
        while len(counts) < 10 or len(set(counts[-10:])) > 1:
            counts.append(int((self._cgroup / "pids.current").read_text()))
            await asyncio.sleep(0.03)
        return counts[-1]

    async def leave_free(self, count):
        self.set_limit(await self.settled() + count)

    def set_limit(self, count):
        (self._cgroup / "pids.max").write_text(str(count))
