"""Starting a child process in a session of its own, as a fresh login would."""

import ctypes
import errno
import fcntl
import os
import pwd
import signal
import subprocess
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sandline._core.errors import InvalidRequest, file_error
from sandline._core.requests import SpawnRequest
from sandline._core.validation import too_many_arguments

# subprocess restores PIPE and XFSZ itself. These are the ones that nohup and `&` leave ignored.
_OFTEN_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_libc = ctypes.CDLL(None)
_changing_signals = threading.Lock()


def start(
    request: SpawnRequest, directory: str | None, extra_env: dict[str, str], stdio: list[int]
) -> "subprocess.Popen[bytes]":
    env = dict(os.environ)
    settings: dict[str, Any] = {}
    if request.user is not None:
        account = _account(request.user)
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        settings = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
        env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        for descriptor in stdio:
            if descriptor != subprocess.DEVNULL:
                os.fchown(descriptor, account.pw_uid, -1)  # or it could not open /dev/stdout
    if directory:
        env["PWD"] = directory
    env |= request.env
    env |= extra_env

    @_with_default_signals()
    def popen(*argv: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=directory,
            env=env,
            start_new_session=True,
            preexec_fn=_take_terminal if request.terminal else None,  # it rules out vfork
            **settings,
        )

    try:
        return popen(*request.argv)
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise too_many_arguments() from None
        if error.filename is None:
            raise
        if directory and error.filename == directory and not _can_enter(directory):
            raise file_error(error.errno or errno.ENOENT, directory) from None
    # The program cannot be executed. Let a shell try, to get the usual message and status.
    return popen("/bin/sh", "-c", 'exec "$@"', "sh", *request.argv)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@contextmanager
def _with_default_signals() -> Iterator[None]:
    """Make children start with default signal handlers.

    A child inherits ignored signals but not caught ones, so catch them for the moment. Resetting
    them in the child would need a full fork, which is slow in a large program.
    """
    ignored = [number for number in _OFTEN_IGNORED if signal.getsignal(number) == signal.SIG_IGN]
    with _changing_signals:
        try:
            for number in ignored:
                _libc.signal(number, _libc.getpid)  # harmless, and any thread may set it
            yield
        finally:
            for number in ignored:
                _libc.signal(number, ctypes.c_void_p(signal.SIG_IGN.value))


def _can_enter(directory: str) -> bool:
    return os.path.isdir(directory) and os.access(directory, os.X_OK)


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        raise InvalidRequest(f"there is no user {user!r}; `getent passwd` lists them") from None
