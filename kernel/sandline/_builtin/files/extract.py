"""Merging an archive from the sandbox, which may be hostile, into a local directory.

The archive is first unpacked in a staging directory. A member may only go into a directory that the
archive itself created, so no name or symbolic link can lead outside.
"""

import errno
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sandline._builtin.files.script import not_regular, temporary_name
from sandline._core.errors import IntegrityError, file_error
from sandline._core.tasks import logger
from sandline._core.values import Transfer

_ROOT = PurePosixPath()


def extract(archive: IO[bytes], destination: str) -> Transfer:
    root = Path(destination)
    if os.path.lexists(root) and not root.is_dir():
        raise file_error(errno.ENOTDIR, destination)
    root_is_new = not root.exists()
    root.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=root, prefix=temporary_name()) as staging:
        try:
            with tarfile.open(fileobj=archive, mode="r:") as tar:
                directories, sizes = _unpack(tar, Path(staging))
        except tarfile.TarError as error:
            raise IntegrityError(f"the sandbox sent a damaged archive: {error}") from error
        for new, old in list(_moves(Path(staging), root)):  # all conflicts are found first
            _move(new, old)
        # A directory that was not moved out of staging already existed, and keeps its mode.
        fresh = [name for name in directories if not Path(staging, name).exists()]
    for name in reversed([_ROOT] * root_is_new + fresh):
        (root / name).chmod(directories[name])
    return Transfer(files=len(sizes), size=sum(sizes.values()))


def _unpack(
    tar: tarfile.TarFile, staging: Path
) -> tuple[dict[PurePosixPath, int], dict[PurePosixPath, int]]:
    """Return each directory's mode, parents first, and each file's size."""
    directories = {_ROOT: 0o755}
    sizes: dict[PurePosixPath, int] = {}
    for member in tar:
        name, mode = PurePosixPath(member.name), member.mode & 0o1777
        path = staging / name
        if name == _ROOT and member.isdir():
            directories[name] = mode
        elif name.parent not in directories or name.name in ("", "..") or os.path.lexists(path):
            raise IntegrityError(f"the sandbox's archive has an unsafe name: {member.name!r}")
        elif member.isdir():
            path.mkdir(0o700)
            directories[name] = mode
        elif member.issym():
            path.symlink_to(member.linkname)
        elif member.islnk():
            first = PurePosixPath(member.linkname)
            if first.parent not in directories or not os.path.lexists(staging / first):
                raise IntegrityError(f"the sandbox's archive has an unsafe link: {member.name!r}")
            os.link(staging / first, path, follow_symlinks=False)
            if first in sizes:
                sizes[name] = sizes[first]
        elif member.isreg() and (content := tar.extractfile(member)):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(mode)
            sizes[name] = member.size
        else:
            logger.warning("skipped %r: not a file, a directory or a link", member.name)
    return directories, sizes


def _move(new: Path, old: Path) -> None:
    try:
        new.replace(old)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with tempfile.TemporaryDirectory(dir=old.parent, prefix=temporary_name()) as beside:
            Path(shutil.move(new, beside)).replace(old)


def _moves(staged: Path, existing: Path) -> Iterator[tuple[Path, Path]]:
    """The renames that merge one directory into another, by unpack.sh's rules."""
    for new in staged.iterdir():
        old = existing / new.name
        if not os.path.lexists(old):
            yield new, old
            continue
        old_mode = old.lstat().st_mode
        if stat.S_ISDIR(new.lstat().st_mode):
            if not stat.S_ISDIR(old_mode):
                raise file_error(errno.ENOTDIR, str(old))
            yield from _moves(new, old)
        elif stat.S_ISDIR(old_mode):
            raise file_error(errno.EISDIR, str(old))
        elif stat.S_ISREG(old_mode) or stat.S_ISLNK(old_mode):
            yield new, old
        else:
            raise not_regular(str(old))
