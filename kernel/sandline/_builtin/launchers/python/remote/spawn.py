"""Starting a command as a fresh process, in a session of its own."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import termios

from .failure import Failure, file_failure
from .system import IGNORED_SIGNALS, raise_file_limit, require_spare_descriptors, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .accounts import Account
    from .marks import Marks
    from .process_trees import Tree

_DEFAULT_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OUT_OF_RESOURCES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_SMALL_MEMORY = 2 << 30


class NotExecutable(Exception):
    """The program cannot be run. As in a shell, that is a status and a message."""

    def __init__(self, program: bytes, code: int) -> None:
        self.status = 127 if code in (errno.ENOENT, errno.ENOTDIR) else 126
        reason = "not found" if code == errno.ENOENT else os.strerror(code)
        self.message = b"sandline: %s: %s\n" % (program[:1000], reason.encode())


class Spawner:
    """It uses the launcher's descriptors 0 to 2, which are otherwise /dev/null."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._null = os.open(os.devnull, os.O_RDWR)
        # posix_spawn is faster, but the launcher has to wear the command's marks meanwhile. Where
        # memory is tight, that could make it the OOM killer's choice.
        self._must_fork = marks.memory <= _SMALL_MEMORY
        # The launcher needs several descriptors for each command. Commands keep the usual limit.
        self._usual_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        raise_file_limit()

    def spawn(
        self,
        tree: Tree,
        argv: list[bytes],
        environment: dict[bytes, bytes],
        stdio: list[int | None],
        account: Account | None,
        has_terminal: bool,
    ) -> int:
        """Start a command in the current directory, and return its pid."""
        require_spare_descriptors()
        environment[self._marks.tag] = b"%d" % tree.number
        try:
            for number, descriptor in enumerate(stdio):
                if descriptor is not None:
                    os.dup2(descriptor, number)
                    if account:  # or it could not open /dev/stdout
                        os.fchown(descriptor, account.uid, -1)
            if not (self._must_fork or account or has_terminal):
                try:
                    return self._spawn(tree, argv, environment)
                except NotImplementedError:  # this Python was built for an old C library
                    self._must_fork = True
                except OSError as error:
                    if error.errno != errno.EMFILE:  # musl needs a pipe, under the usual limit
                        raise
            return self._fork(tree, argv, environment, account, has_terminal)
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                raise
            if error.errno == errno.E2BIG:
                raise Failure("arguments") from None
            raise NotExecutable(argv[0], error.errno or errno.ENOEXEC) from None
        finally:
            for number in range(3):
                os.dup2(self._null, number)

    def _take_on_commands_settings(self, tree: Tree) -> None:
        self._marks.apply(tree.number, tree.oom_adjustment)
        self.restore_file_limit()

    def restore_file_limit(self) -> None:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(self._usual_files[0], hard), hard))

    def _spawn(self, tree: Tree, argv: list[bytes], environment: dict[bytes, bytes]) -> int:
        path = _find_program(argv[0], environment)
        self._take_on_commands_settings(tree)
        try:
            try:
                return _posix_spawn(path, argv, environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                return _posix_spawn(b"/bin/sh", [b"sh", path, *argv[1:]], environment)
        finally:
            raise_file_limit()
            self._marks.remove()

    def _fork(
        self,
        tree: Tree,
        argv: list[bytes],
        environment: dict[bytes, bytes],
        account: Account | None,
        has_terminal: bool,
    ) -> int:
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as report:
            try:
                if not (pid := os.fork()):
                    try:
                        self._take_on_commands_settings(tree)
                        _exec(argv, environment, account, has_terminal)
                    except OSError as error:
                        os.write(writing, b"%d" % (error.errno or errno.ENOEXEC))
                    finally:
                        os._exit(127)
            finally:
                os.close(writing)
            code = report.readall()
        if code:
            os.waitpid(pid, 0)
            raise OSError(int(code), os.strerror(int(code)))
        return pid


def _posix_spawn(path: bytes, argv: list[bytes], environment: dict[bytes, bytes]) -> int:
    return os.posix_spawn(path, argv, environment, setsid=True, setsigdef=IGNORED_SIGNALS)


def _exec(
    argv: list[bytes], environment: dict[bytes, bytes], account: Account | None, has_terminal: bool
) -> None:
    os.setsid()
    if has_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if account:
        account.become()
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    path = _find_program(argv[0], environment)
    try:
        os.execve(path, argv, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve(b"/bin/sh", [b"sh", path, *argv[1:]], environment)


def _find_program(name: bytes, environment: dict[bytes, bytes]) -> bytes:
    """Search the command's PATH, as a shell does."""
    if b"/" in name:
        return name
    paths = [(d or b".") + b"/" + name for d in environment.get(b"PATH", _DEFAULT_PATH).split(b":")]
    for path in paths:
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise OSError(errno.EACCES if any(map(os.path.isfile, paths)) else errno.ENOENT, "")


def enter(directory: bytes, account: Account | None) -> None:
    """Change to a directory, with the rights of `account`."""
    try:
        if account:
            with account:
                os.chdir(directory)
        else:
            os.chdir(directory)
    except OSError as error:
        raise file_failure(error, os.fsdecode(directory)) from None
