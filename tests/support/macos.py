"""A client that lacks what a Mac lacks, as far as Linux can imitate one.

It has no /proc, bash is its `sh`, and its PATH has only programs that macOS ships. Its Python says
that it runs on darwin, has none of Linux's own calls, and numbers some errors as macOS does. The
programs themselves are still this machine's, so their options are not BSD's.
"""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import need, need_root

_TOOLS = ("cat", "chmod", "env", "grep", "id", "mkdir", "mkfifo", "perl", "rm", "sleep", "tar")
_DISGUISE = """
import errno, fcntl, os, re, resource, select, signal, socket, sys, time

for module, names in {
    os: "pidfd_open|P_PIDFD|waitid|pipe2|splice|memfd_create|eventfd.*|sched_.*affinity|.*xattr"
    "|O_(PATH|TMPFILE|DIRECT|NOATIME)|ST_NOEXEC|[gs]etres[ug]id|posix_f.*|fdatasync|getrandom"
    "|copy_file_range|setns|unshare",
    select: "epoll|EPOLL.*|POLLRDHUP",
    signal: "pidfd_send_signal|sigtimedwait|sigwaitinfo|SIG(RT.*|PWR|POLL|STKFLT)",
    socket: "SO_(PEERCRED|PASSCRED)|MSG_CMSG_CLOEXEC|SOCK_(CLOEXEC|NONBLOCK)|AF_NETLINK"
    "|TCP_(KEEPIDLE|USER_TIMEOUT|CORK|QUICKACK)",
    fcntl: "F_[GS]ETPIPE_SZ",
    resource: "prlimit",
    time: "CLOCK_BOOTTIME",
}.items():
    for name in filter(re.compile(names).fullmatch, dir(module)):
        delattr(module, name)
for name in ("selectors", "shutil", "tempfile"):  # which have already seen what Linux has
    sys.modules.pop(name, None)
import ctypes, sysconfig, urllib.request  # on darwin, they would need parts that only a Mac has
sysconfig.get_config_vars()
for name, number in {"ELOOP": 62, "ENAMETOOLONG": 63, "ENOTEMPTY": 66}.items():
    del errno.errorcode[getattr(errno, name)]
    setattr(errno, name, number)
    errno.errorcode[number] = name
sys.platform = "darwin"
exec(sys.argv.pop(1), {"__name__": "__main__"})
"""


@dataclass
class Mac:
    programs: Path
    """The only directory on its PATH."""

    @classmethod
    def make(cls, programs):
        need_root()
        self = cls(programs)
        for name in _TOOLS:
            (programs / name).symlink_to(need(name))
        (programs / "sh").symlink_to(need("bash"))
        self.install("ps", need("ps"))
        only_boot_id = '[ "$*" = "-n kern.bootsessionuuid" ] && cat /proc/sys/kernel/random/boot_id'
        self.install("sysctl", "sh", "-c", only_boot_id, "sh")
        return self

    def install(self, name, *argv):
        """Add a program that has a build for macOS. Its Linux build needs /proc, so it gets one."""
        restore = f'{need("umount")} /proc && exec "$@"'
        words = [need("unshare"), "--mount", "/bin/sh", "-c", restore, "sh", *map(str, argv)]
        (path := self.programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        path.chmod(0o755)

    def python(self, code, *arguments):
        """The command that runs `code`. The process that it starts becomes the client."""
        hide = f'{need("mount")} -t tmpfs none /proc && PATH="$0" exec "$@"'
        words = [self.programs, sys.executable, "-c", _DISGUISE, code, *arguments]
        return [need("unshare"), "--mount", "/bin/sh", "-c", hide, *map(str, words)]

    def sandline(self, *arguments):
        return self.python("from sandline.cli._main import main; main()", *arguments)
