"""Lends our own interpreter to sandboxes on this machine, whose images may have no Python."""

import asyncio
import hashlib
import logging
import os
import stat
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from sandline._builtin.launchers.python.modules import MOUNT_POINT, STANDARD_MODULES
from sandline._core.option_types import Mount

logger = logging.getLogger("sandline")

"""Every sandbox has a /dev of its own, so the mount point never gets into an image's files."""

_STEP_SECONDS = 60
_building = threading.Lock()


async def lend_interpreter() -> Mount | None:
    """Return a read-only mount that lets the Python launcher run in an image without Python.

    A transport that makes a sandbox on this machine adds it to that sandbox's mounts. It holds a
    small copy of this interpreter, which is made once and kept in the user's cache. The result is
    None if no copy can be made. The sandbox then works without one.
    """
    # In a frozen program, sys.executable is that program.
    if sys.platform != "linux" or not sys.executable or getattr(sys, "frozen", False):
        return None
    try:
        directory = await asyncio.to_thread(_find_or_build)
    except (OSError, subprocess.SubprocessError) as error:
        logger.debug("cannot lend the interpreter: %s", getattr(error, "stderr", None) or error)
        return None
    return Mount(source=str(directory), destination=MOUNT_POINT)


def _find_or_build() -> Path:
    program = Path(__file__).with_name("copy_interpreter.py").read_text("utf-8")
    file = os.stat(sys.executable)
    identity = (sys.version, sys.base_prefix, file.st_ino, file.st_size, file.st_mtime_ns)
    key = hashlib.sha256(repr((identity, STANDARD_MODULES, program)).encode()).hexdigest()[:16]
    name = f"interpreter-{key}"
    cache = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(cache):
        cache = os.path.expanduser("~/.cache")
    with _building:
        try:
            return _ensure(Path(cache, "sandline"), name, program)
        except OSError:
            return _ensure(Path(tempfile.gettempdir(), f"sandline-{os.geteuid()}"), name, program)


def _ensure(parent: Path, name: str, program: str) -> Path:
    """Return the copy called `name` in `parent`, after building it if it is not there."""
    directory = _private_directory(parent) / name
    if directory.exists():
        _require_trusted(directory, shareable=False)
        return directory
    with tempfile.TemporaryDirectory(prefix="building-", dir=directory.parent) as staging:
        copy = Path(staging, name)
        _run(sys.executable, "-Xutf8", "-IS", "-c", program, copy, *STANDARD_MODULES)
        _run(copy / "python", "-IS", "-c", f"import {', '.join(STANDARD_MODULES)}")
        try:
            copy.rename(directory)
        except OSError:
            if not directory.exists():  # otherwise another client was quicker
                raise
    return directory


def _run(*argv: str | Path) -> None:
    # Some interpreters need this variable to find their own library.
    env = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
    subprocess.run(argv, env=env, input=b"", capture_output=True, check=True, timeout=_STEP_SECONDS)


def _private_directory(path: Path) -> Path:
    """Make a directory that no other user can write to or replace, and return its real path."""
    if not path.is_absolute():
        raise FileNotFoundError("this user has no home directory")
    path = Path(os.path.realpath(path.parent), path.name)
    for each in (*reversed(path.parents), path):
        if not os.path.lexists(each):
            each.mkdir(mode=0o700, exist_ok=True)
        _require_trusted(each, shareable=each != path)
    if os.statvfs(path).f_flag & os.ST_NOEXEC:  # a bind mount would inherit the flag
        raise PermissionError(f"programs cannot run from {path}")
    return path


def _require_trusted(directory: Path, *, shareable: bool) -> None:
    """`shareable` allows a directory like /tmp, where others can add names but not change ours."""
    found = directory.lstat()
    is_open = found.st_mode & 0o022 and not (shareable and found.st_mode & stat.S_ISVTX)
    if is_open or found.st_uid not in (0, os.geteuid()) or not stat.S_ISDIR(found.st_mode):
        raise PermissionError(f"another user could write to {directory}")
