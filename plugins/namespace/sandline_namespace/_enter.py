"""Runs a command in an existing namespace sandbox. Runs on the host, as a standalone program.

Usage: PID NAMESPACE FILTER COUNT NAME=VALUE... ARGV...

PID is the sandbox's first process, and NAMESPACE is the inode of its pid namespace. FILTER is a
seccomp program in hex, or empty. COUNT is the number of variables that follow.

nsenter cannot do this job. It loads no seccomp filter, and it would have to drop privileges by
running a file that the sandbox may have replaced. This program drops them before it forks.

It uses only the standard library, because with `via=` the host is another machine.
"""

import ctypes
import fcntl
import os
import signal
import struct
import sys
import termios
import warnings  # noqa: F401  (execvpe imports it, and by then the host's files are out of reach)

NS_GET_USERNS = 0xB701
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION = 0x20080522
GONE = "the namespace has ended, and its private files with it; connect again"

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: "int | bytes") -> None:
    words = [ctypes.c_ulong(word) if isinstance(word, int) else word for word in arguments]
    if getattr(libc, name)(*words) != 0:
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")


def prctl(option: int, first: int, second: "int | bytes" = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def join(pid: str, identity: int) -> None:
    kinds = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
    try:
        process = os.open(f"/proc/{pid}/ns", os.O_RDONLY)
        theirs = {kind: os.open(kind, os.O_RDONLY, dir_fd=process) for kind in kinds}
    except (FileNotFoundError, ProcessLookupError):
        sys.exit(GONE)
    if os.fstat(theirs["pid"]).st_ino != identity:  # another process has reused the pid
        sys.exit(GONE)
    # Commands run in a user namespace nested in the one that owns the other namespaces. So join the
    # owner first, then the others, and the nested one last.
    user, owner = theirs.pop("user"), fcntl.ioctl(theirs["mnt"], NS_GET_USERNS)
    own = {kind: os.stat(f"/proc/self/ns/{kind}").st_ino for kind in theirs}
    different = [number for kind, number in theirs.items() if os.fstat(number).st_ino != own[kind]]
    for number in (owner, *different, user):
        call("setns", number, 0)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))


def confine(last_capability: int, program: bytes) -> None:
    for capability in range(last_capability + 1):
        prctl(PR_CAPBSET_DROP, capability)
    call("capset", struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    # Until the child execs, its memory holds the host's environment, so keep others from reading
    # it.
    prctl(PR_SET_DUMPABLE, 0)
    if program:
        buffer = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header)


def run(argv: "list[str]", environment: "dict[str, str]") -> int:
    """Run `argv` in a new session, give it the terminal if there is one, and return its status."""
    has_terminal = os.isatty(0)
    if has_terminal:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # giving up the terminal sends HUP
        fcntl.ioctl(0, termios.TIOCNOTTY)
    for number in (signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if not (child := os.fork()):
        os.setsid()
        if has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.execvpe(argv[0], argv, environment)
    status = os.waitpid(child, 0)[1]
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)


def main() -> None:
    pid, identity, program, count, *words = sys.argv[1:]
    variables, argv = words[: int(count)], words[int(count) :]
    sys.path.clear()  # after join(), these paths would lead to the sandbox's files
    try:
        with open("/proc/sys/kernel/cap_last_cap", "rb") as file:
            last_capability = int(file.read())
        join(pid, int(identity))
        confine(last_capability, bytes.fromhex(program))
        os._exit(run(argv, dict(variable.split("=", 1) for variable in variables)))
    except OSError as error:
        sys.exit(f"cannot start {argv[0]} in the namespace ({error})")


if __name__ == "__main__":
    main()
