"""Starting a child process in a session of its own, as a fresh login would."""

import errno
import fcntl
import os
import pwd
import signal
import subprocess
import termios
from typing import Any

from sandline._checks import too_many_arguments
from sandline._errors import InvalidRequest, file_error
from sandline._requests import SpawnRequest

# subprocess restores PIPE and XFSZ itself. These are the ones that nohup and `&` leave ignored.
_OFTEN_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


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

    ignored = [number for number in _OFTEN_IGNORED if signal.getsignal(number) == signal.SIG_IGN]

    def prepare() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_DFL)
        if request.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def popen(*argv: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=directory,
            env=env,
            start_new_session=True,
            preexec_fn=prepare if ignored or request.terminal else None,  # it rules out vfork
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
    # The program cannot be executed. A shell says why, with the status that everyone expects.
    return popen("/bin/sh", "-c", 'exec "$@"', "sh", *request.argv)


def _can_enter(directory: str) -> bool:
    return os.path.isdir(directory) and os.access(directory, os.X_OK)


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        raise InvalidRequest(f"there is no user {user!r}; `getent passwd` lists them") from None
