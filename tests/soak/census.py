"""What is left on this machine, seen from outside any sandbox."""

import asyncio
import gc
import os
import re
from contextlib import contextmanager, suppress
from pathlib import Path

_TAG = re.compile(rb"\0SANDLINE_[0-9a-f]{16}=")


def _matching(test):
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has exited, or is not ours to see
            if test(f"/proc/{pid}"):
                words = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")
                found[int(pid)] = words.decode(errors="replace")[:100]
    return found


def processes_in(directory):
    """Those whose working directory it is, as {pid: command line}."""
    return _matching(lambda process: os.readlink(f"{process}/cwd") == str(directory))


def _environment(process):
    return b"\0" + Path(process, "environ").read_bytes()


def processes_of(home, tags=()):
    """Those that inherited this HOME, which no other test's far side has, or have one of `tags`.

    Some of the Python launcher's own processes keep no variable but their sandbox's tag.
    """
    marks = [f"\0HOME={home}\0".encode(), *tags]
    return _matching(lambda process: any(map(_environment(process).__contains__, marks)))


def tags_of(home):
    """The variables by which Sandline marks the sandboxes that are now open with this HOME."""
    tags = set()
    for pid in processes_of(home):
        with suppress(OSError):
            tags.update(_TAG.findall(_environment(f"/proc/{pid}")))
    return tags - set(_TAG.findall(_environment("/proc/self")))


def own_ids(pids):
    """The ids that these processes have in their own PID namespaces."""
    ids = set()
    for pid in pids:
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
            ids.add(int(re.search(r"^NSpid:.*\t(\d+)$", status, re.MULTILINE)[1]))
    return ids


def cpu_seconds(pids):
    """The time used by these processes, and by the children that they have reaped."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def temporary_files(*directories):
    return [
        os.path.join(parent, name)
        for directory in directories
        for parent, folders, files in os.walk(directory)
        for name in folders + files
        if name.startswith(".sandline-")
    ]


def held_by_client():
    """This process's tasks, descriptors and children, zombies included."""
    held = {
        f"task {task.get_name()} {task.get_coro().__qualname__}" for task in asyncio.all_tasks()
    }
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(f"descriptor {entry.name} {entry.readlink()}")
    for thread in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            held.update(f"child {pid}" for pid in (thread / "children").read_text().split())
    return held


async def remains(look, limit):
    """What `look` still finds after `limit` seconds; it returns as soon as that is nothing."""
    deadline = asyncio.get_running_loop().time() + limit
    while (found := look()) and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.2)
    return found


@contextmanager
def unhandled_errors():
    """Collect what asyncio would only log, such as a task's error that nobody retrieved."""
    loop, errors = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, it: errors.append(f"{it['message']}: {it}"))
    try:
        yield errors
        gc.collect()
    finally:
        loop.set_exception_handler(None)
