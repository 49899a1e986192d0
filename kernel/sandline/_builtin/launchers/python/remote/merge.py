"""Walking, merging and removing directory trees. The client uses this module too.

Nothing here recurses, so a tree may be as deep as its paths allow. The functions are generators
that yield after each entry, so that the launcher can do other work in between.
"""

from __future__ import annotations

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_CHUNK = 1 << 20


def not_regular(path: str) -> OSError:
    return OSError(errno.EINVAL, "Not a regular file", path)


def walk(root: str, skip: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each entry under `root`, as "/relative/path", with parents before their contents.

    Links are not followed. Entries named `skip`, and those that vanish meanwhile, are left out.
    """
    pending = [""]
    while pending:
        name = pending.pop()
        try:
            if name:
                yield name, (found := os.lstat(root + name))
            if not name or stat.S_ISDIR(found.st_mode):
                entries = sorted(set(os.listdir(root + name)) - {skip}, reverse=True)
                pending += [f"{name}/{entry}" for entry in entries]
        except FileNotFoundError:
            if not name:
                raise


def remove(root: str) -> Iterator[None]:
    """Remove a directory that we made, if it exists."""
    if not os.path.lexists(root):
        return
    directories = [root]
    for name, found in walk(root):
        if stat.S_ISDIR(found.st_mode):
            directories.append(root + name)
        else:
            os.unlink(root + name)
        yield
    for directory in reversed(directories):
        os.rmdir(directory)
        yield


def plan(staging: str, root: str) -> Iterator[str]:
    """Yield the entries that must move from `staging` into `root`, or raise at a conflict.

    A link in `root` is never followed: a file or a link replaces it, and a directory is refused.
    """
    pending = [""]
    while pending:
        directory = pending.pop()
        may_write = os.access(root + directory, os.W_OK, effective_ids=True)
        for entry in os.listdir(staging + directory):
            name = f"{directory}/{entry}"
            if os.path.lexists(path := root + name):
                old = os.lstat(path).st_mode
                if stat.S_ISDIR(os.lstat(staging + name).st_mode):
                    if not stat.S_ISDIR(old):
                        raise _error(errno.ENOTDIR, path)
                    pending.append(name)
                    continue
                if stat.S_ISDIR(old):
                    raise _error(errno.EISDIR, path)
                if not (stat.S_ISREG(old) or stat.S_ISLNK(old)):
                    raise not_regular(path)
            if not may_write:
                raise _error(errno.EACCES, root + directory)
            yield name


def move(source: str, destination: str, temporary_name: str) -> Iterator[None]:
    """Replace `destination` in one step, even if it is on another file system."""
    try:
        os.replace(source, destination)
        yield
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    beside = os.path.join(os.path.dirname(destination), temporary_name)
    os.mkdir(beside, 0o700)
    try:
        yield from _copy(source, f"{beside}/new", found := os.lstat(source))
        for name, entry in walk(source) if stat.S_ISDIR(found.st_mode) else ():
            yield from _copy(source + name, f"{beside}/new{name}", entry)
        os.replace(f"{beside}/new", destination)
    finally:
        yield from remove(beside)
    if stat.S_ISDIR(found.st_mode):
        yield from remove(source)


def _copy(source: str, destination: str, found: os.stat_result) -> Iterator[None]:
    if stat.S_ISLNK(found.st_mode):
        os.symlink(os.readlink(source), destination)
        yield
    elif stat.S_ISDIR(found.st_mode):
        os.mkdir(destination, 0o700)
        yield
    else:
        with open(source, "rb") as old, open(destination, "xb") as new:
            while data := old.read(_CHUNK):
                new.write(data)
                yield
        os.chmod(destination, stat.S_IMODE(found.st_mode))


def merge(
    staging: str, root: str, moves: list[str], modes: dict[str, int], temporary_name: str
) -> Iterator[None]:
    """Carry out a plan. `modes` has the mode of each staged directory, parents first."""
    for name in moves:
        yield from move(staging + name, root + name, temporary_name)
    for name, mode in reversed(list(modes.items())):
        # A directory that is still in staging existed before, and keeps its mode.
        if not os.path.lexists(staging + name):
            os.chmod(root + name, mode)
            yield


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)
