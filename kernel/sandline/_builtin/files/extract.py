"""Merging an archive from the sandbox, which may be hostile, into a local directory.

The archive is first unpacked in a staging directory. A member may only go into a directory that the
archive itself created, so no name or symbolic link can lead outside.
"""

import errno
import os
import shutil
import tarfile
from collections import deque
from pathlib import PurePosixPath
from typing import IO

from sandline._builtin.files.script import temporary_name
from sandline._builtin.launchers.python.remote import merge
from sandline._core.errors import IntegrityError, file_error
from sandline._core.tasks import logger
from sandline._core.values import Transfer


def extract(archive: IO[bytes], root: str) -> Transfer:
    if os.path.lexists(root) and not os.path.isdir(root):
        raise file_error(errno.ENOTDIR, root)
    root_is_new = not os.path.exists(root)
    os.makedirs(root, exist_ok=True)

    os.mkdir(staging := f"{root}/{temporary_name()}", 0o700)
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            modes, sizes = _unpack(tar, staging)
        root_mode = modes.pop("")
        moves = list(merge.plan(staging, root))  # all conflicts are found first
        deque(merge.merge(staging, root, moves, modes, temporary_name()), maxlen=0)
    except tarfile.TarError as error:
        raise IntegrityError(f"the sandbox sent a damaged archive: {error}") from error
    finally:
        deque(merge.remove(staging), maxlen=0)
    if root_is_new:
        os.chmod(root, root_mode)
    return Transfer(files=len(sizes), size=sum(sizes.values()))


def _unpack(tar: tarfile.TarFile, staging: str) -> tuple[dict[str, int], dict[str, int]]:
    """Return each directory's mode, parents first, and each file's size."""
    modes = {"": 0o755}
    sizes: dict[str, int] = {}

    def is_safe(name: str) -> bool:
        parent, _, last = name.rpartition("/")
        return parent in modes and last not in ("", "..")

    for member in tar:
        name, mode = _relative(member.name), member.mode & 0o1777
        path = staging + name
        if not name and member.isdir():
            modes[name] = mode
        elif not is_safe(name) or os.path.lexists(path):
            raise IntegrityError(f"the sandbox's archive has an unsafe name: {member.name!r}")
        elif member.isdir():
            os.mkdir(path, 0o700)
            modes[name] = mode
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            first = _relative(member.linkname)
            if not (is_safe(first) and os.path.lexists(staging + first)):
                raise IntegrityError(f"the sandbox's archive has an unsafe link: {member.name!r}")
            os.link(staging + first, path, follow_symlinks=False)
            if first in sizes:
                sizes[name] = sizes[first]
        elif member.isreg() and (content := tar.extractfile(member)):
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(path, mode)
            sizes[name] = member.size
        else:
            logger.warning("skipped %r: not a file, a directory or a link", member.name)
    return modes, sizes


def _relative(name: str) -> str:
    """Turn "./a/b" into "/a/b". An absolute name gets a parent that no archive can create."""
    return "".join(f"/{part}" for part in PurePosixPath(name).parts)
