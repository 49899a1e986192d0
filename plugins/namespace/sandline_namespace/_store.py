"""Saves, holds and removes snapshots. Runs on the host, as a standalone program.

Usage: save PID NAMESPACE SETTINGS | use DIRECTORY | prune [dry-run] [kept]

A snapshot is a directory. Its `files` is an overlay layer: what differs from the option `root`, or
everything if there is no such root. Its `settings` is there for as long as copies may be made.

Open copies read from `files`, so it has to outlast them. `save` and `use` therefore hold a shared
lock on the directory until their stdin ends, and the last one to let go removes it.

It uses only the standard library, because with `via=` the host is another machine.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import json
import os
import re
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NAME = "sandline-snapshot-[0-9a-f]{16}"
NS_GET_USERNS = 0xB701
STORE = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")


def mounts(pid: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each mount's place, its device, and whether it is the whole of a writable tmpfs."""
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        for line in file:
            _, _, device, root, place, flags, *rest = line.split(b" ")
            place = re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), place)
            is_scratch = (root, flags[:2], rest[rest.index(b"-") + 1]) == (b"/", b"rw", b"tmpfs")
            yield os.fsdecode(place), device.decode(), is_scratch


def is_same(new: os.stat_result, old: os.stat_result | None) -> bool:
    """A command can set a file's mtime, but not its ctime."""
    fields = ("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")
    return old is not None and all(getattr(new, name) == getattr(old, name) for name in fields)


def copy_content(source: int, path: str, size: int) -> None:
    """Copy a file, and leave its holes as holes."""
    with open(path, "xb", buffering=0) as file:
        file.truncate(size)
        offset = 0
        try:
            while (offset := os.lseek(source, offset, os.SEEK_DATA)) < size:
                end = min(os.lseek(source, offset, os.SEEK_HOLE), size)
                file.seek(offset)
                offset += os.sendfile(file.fileno(), source, offset, end - offset) or size
        except OSError as error:
            if error.errno != errno.ENXIO:  # there is no more data
                raise


class Layer:
    """Writes the difference between a sandbox's files and its `root` to `directory`.

    The sandbox is running, and may swap any file for a link to one of the host's. So its files are
    opened relative to their open parent, and links are never followed.
    """

    def __init__(self, pid: str, root: str | None, directory: str) -> None:
        self.root, self.directory = root or "", directory
        self.linked: dict[tuple[int, int], str] = {}
        hosts = {device for _, device, _ in mounts("self")}
        # Of two mounts in one place, the later covers the earlier.
        is_own = {place: scratch and device not in hosts for place, device, scratch in mounts(pid)}
        self.left_out = {place for place, own in is_own.items() if not own} | {"/dev"}

    def add_children(self, parent: int, path: str, is_in_root: bool) -> None:
        names = set(os.listdir(parent))
        originals = set(os.listdir(self.root + path)) if is_in_root else set()
        for name in names | originals:
            if (child := f"{path}/{name}") in self.left_out:
                continue
            old = os.lstat(self.root + child) if name in originals else None
            if not self.add(parent, name, child, old) and old:
                os.mknod(self.directory + child, stat.S_IFCHR, 0)  # how an overlay marks a deletion

    def add(self, parent: int, name: str, path: str, old: os.stat_result | None) -> bool:
        """Return whether a copy will have this file."""
        try:
            handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        except FileNotFoundError:
            return False
        try:
            new = os.fstat(handle)
            if is_same(new, old) and not stat.S_ISDIR(new.st_mode):
                return True
            if stat.S_ISSOCK(new.st_mode) or stat.S_ISCHR(new.st_mode) or stat.S_ISBLK(new.st_mode):
                return False
            self.write(handle, path, new, old)
            return True
        finally:
            os.close(handle)

    def write(
        self, handle: int, path: str, new: os.stat_result, old: os.stat_result | None
    ) -> None:
        copy, source, identity = self.directory + path, f"/proc/self/fd/{handle}", new[1:3]
        if stat.S_ISDIR(new.st_mode):
            if is_same(new, old) and not can_list(source):
                return  # another user's, which the sandbox cannot have changed
            os.mkdir(copy, 0o700)
            with opened(source) as directory:
                self.add_children(directory, path, old is not None and stat.S_ISDIR(old.st_mode))
            if is_same(new, old) and not os.listdir(copy):
                os.rmdir(copy)
                return
        elif stat.S_ISLNK(new.st_mode):
            os.symlink(os.readlink("", dir_fd=handle), copy)
        elif stat.S_ISFIFO(new.st_mode):
            os.mkfifo(copy)
        elif new.st_nlink > 1 and self.linked.setdefault(identity, copy) != copy:
            os.link(self.linked[identity], copy)
        else:
            with opened(source) as file:
                copy_content(file, copy, new.st_size)
        if not stat.S_ISLNK(new.st_mode):
            os.chmod(copy, stat.S_IMODE(new.st_mode))
        os.utime(copy, ns=(new.st_atime_ns, new.st_mtime_ns), follow_symlinks=False)


@contextmanager
def opened(path: str) -> Iterator[int]:
    number = os.open(path, os.O_RDONLY)
    try:
        yield number
    finally:
        os.close(number)


def can_list(directory: str) -> bool:
    """os.access would ignore the capabilities that we have in the sandbox's user namespace."""
    with suppress(PermissionError), opened(f"{directory}/."):
        return True
    return False


def is_ours(directory: str) -> bool:
    with suppress(FileNotFoundError):
        info = os.lstat(directory)
        is_private = info.st_uid == os.geteuid() and info.st_mode & ~0o7000 == stat.S_IFDIR | 0o700
        return is_private and bool(re.fullmatch(NAME, os.path.basename(directory)))
    return False


def remove(directory: str) -> None:
    os.chmod(directory, 0o700)
    for entry in list(os.scandir(directory)):
        (remove if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    os.rmdir(directory)


def withdraw(directory: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{directory}/settings")


@contextmanager
def held(directory: str) -> Iterator[None]:
    try:
        with opened(directory) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with suppress(BlockingIOError, FileNotFoundError), opened(directory) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.exists(f"{directory}/settings"):
                remove(directory)


def save(pid: str, identity: str, text: str) -> None:
    """Print the snapshot's directory. Withdraw it when stdin ends, unless stdin says to keep it."""
    settings = json.loads(text)
    for part, key in [(settings, "root"), *((mount, "source") for mount in settings["mount"])]:
        part[key] = part[key] and os.path.abspath(os.path.expanduser(part[key]))
    os.mkdir(directory := f"{STORE}/sandline-snapshot-{os.urandom(8).hex()}", 0o700)
    with held(directory):
        try:
            layer = Layer(pid, settings["root"], f"{directory}/files")
            with opened(f"/proc/{pid}/root") as top, opened(f"/proc/{pid}/ns/mnt") as namespace:
                if os.stat(f"/proc/{pid}/ns/pid").st_ino != int(identity):
                    sys.exit("the namespace has ended, and its private files with it")
                # In the user namespace that owns the sandbox, we can read its files of any mode.
                if ctypes.CDLL(None, use_errno=True).setns(
                    fcntl.ioctl(namespace, NS_GET_USERNS), 0
                ):
                    sys.exit(f"cannot enter the namespace ({os.strerror(ctypes.get_errno())})")
                os.mkdir(layer.directory, 0o755)
                layer.add_children(top, "", bool(settings["root"]))
            with open(f"{directory}/settings", "x") as file:
                json.dump(settings, file)
            print(json.dumps(directory), flush=True)
            if sys.stdin.readline() == "keep\n":
                os.mkdir(f"{directory}/kept")
        finally:
            if not os.path.exists(f"{directory}/kept"):
                withdraw(directory)


def use(directory: str) -> None:
    """Print the snapshot's settings, and hold it until stdin ends."""
    with suppress(FileNotFoundError):
        if is_ours(directory):
            with held(directory):
                with open(f"{directory}/settings") as file:
                    print(file.read(), flush=True)
                sys.stdin.read()
            return
    sys.exit(
        f"there is no snapshot {directory!r}; connect inside the block of snapshot() or give it "
        "keep=True, and pass the same via"
    )


def prune(*flags: str) -> None:
    for directory in filter(is_ours, (f"{STORE}/{name}" for name in sorted(os.listdir(STORE)))):
        with suppress(BlockingIOError, FileNotFoundError), opened(directory) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if "kept" in flags or not os.path.exists(f"{directory}/kept"):
                if "dry-run" not in flags:
                    withdraw(directory)
                    remove(directory)
                print(json.dumps(directory), flush=True)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    sys.setrecursionlimit(10_000)  # enough for the deepest path that Linux takes
    action, *words = sys.argv[1:]
    try:
        if action == "save":
            save(*words)
        else:
            (use if action == "use" else prune)(*words)
    except OSError as error:
        sys.exit(f"{error}; check that {STORE} has room and is no overlay, or set TMPDIR")


if __name__ == "__main__":
    main()
