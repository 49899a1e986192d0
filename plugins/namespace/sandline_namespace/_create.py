"""Creates a namespace sandbox. Runs on the host, as a standalone program.

Its one argument is the plan: the sandbox's settings, as JSON. It builds bubblewrap's arguments and
execs bubblewrap, which keeps the sandbox alive. The output is bubblewrap's JSON description of the
namespaces, then the line "ready".

It uses only the standard library, because with `via=` the host is another machine.
"""

from __future__ import annotations

import ctypes
import json
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
RESOLVER = "/etc/resolv.conf"
OTHER_ACCOUNT_FILES = ("passwd-", "group-", "subuid", "subuid-", "subgid", "subgid-")
MAX_LINKS = 40
# The sandbox's process 1. It reaps orphans, and no signal from inside the sandbox can kill it.
# The Python launcher takes its place by writing to descriptor 4 and sending PROF.
INIT = """trap '' INT; trap 'kill $!; . /proc/self/fd/4' PROF; command exec 4<<END
:
END
echo ready; exec >/dev/null 2>&1; while :; do sleep 2147483647 & wait; done"""


def memory_file(content: bytes) -> str:
    """Put `content` in an in-memory file, and return its descriptor for bubblewrap to read."""
    # conda's Python has no os.memfd_create.
    if (number := ctypes.CDLL(None, use_errno=True).memfd_create(b"sandline", 0)) < 0:
        sys.exit(f"cannot make a file in memory ({os.strerror(ctypes.get_errno())})")
    os.pwrite(number, content, 0)
    return str(number)


def existing(path: str, role: str, *, directory: bool) -> str:
    path = "/" + os.path.abspath(os.path.expanduser(path)).lstrip("/")
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        sys.exit(f"cannot use {path!r} as {role} ({error.strerror}); create it or correct the path")
    if directory and not stat.S_ISDIR(mode):
        sys.exit(f"cannot use {path!r} as {role}; name a directory")
    return path


def hide_private_files(directory: str) -> Iterator[str]:
    """Yield arguments that hide whatever under `directory` is not world-readable.

    Commands have the host user's file access, so they could otherwise read that user's private
    files.
    """
    with os.scandir(directory) as entries:
        for entry in entries:
            try:
                mode = entry.stat(follow_symlinks=False).st_mode
            except FileNotFoundError:
                continue
            if not stat.S_ISDIR(mode):
                if not mode & stat.S_IROTH:
                    yield from ("--ro-bind", os.devnull, entry.path)
            elif mode & 0o005 == 0o005 and os.access(entry.path, os.R_OK | os.X_OK):
                yield from hide_private_files(entry.path)
            else:
                yield from ("--tmpfs", entry.path, "--remount-ro", entry.path)


def saved_layer(plan: dict[str, Any]) -> Iterator[str]:
    if plan["snapshot"]:
        yield from ("--overlay-src", existing(plan["snapshot"] + "/files", "files", directory=True))


def refuse_saved_links(plan: dict[str, Any], words: list[str]) -> None:
    """A command could have planted a link, for bubblewrap to follow as it makes a mount point."""
    for index, word in enumerate(words):
        if word in ("--bind", "--ro-bind", "--ro-bind-try", "--ro-bind-data"):
            path = words[index + 2]
            while path.strip("/"):
                if os.path.islink(f"{plan['snapshot']}/files{path}"):
                    sys.exit(f"the snapshot has a link at {path!r}; mount somewhere else")
                path = os.path.dirname(path)


def host_system(plan: dict[str, Any]) -> Iterator[str]:
    if plan["snapshot"]:
        yield from (*saved_layer(plan), "--tmp-overlay", "/")
    for path in SYSTEM:
        if not os.path.islink(path):
            yield from ("--ro-bind-try", path, path)
        elif not plan["snapshot"]:
            yield from ("--symlink", os.readlink(path), path)
    yield from hide_private_files("/etc")
    name, uid, home = plan["user"]
    passwd = f"{name}:x:{uid}:{uid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    group = f"{name}:x:{uid}:\nnogroup:x:65534:\n"
    for path, text in (("/etc/passwd", passwd), ("/etc/group", group)):
        yield from ("--ro-bind-data", memory_file(text.encode()), os.path.realpath(path))
    for file in OTHER_ACCOUNT_FILES:
        if os.path.isfile(path := f"/etc/{file}"):
            yield from ("--ro-bind-data", memory_file(b""), os.path.realpath(path))
    if plan["network"]:  # resolv.conf is often a symbolic link into /run
        yield from ("--ro-bind-try", RESOLVER, os.path.realpath(RESOLVER))


def resolved_within(root: str, path: str) -> str:
    """Resolve the symbolic links in `path` as if `root` were /. The path need not exist."""
    reached, names, links = "/", path.split("/"), 0
    while names:
        step = os.path.normpath(os.path.join(reached, names.pop(0)))
        if not os.path.islink(root + step):
            reached = step
            continue
        if (links := links + 1) > MAX_LINKS:
            sys.exit(f"the root's {path} is a loop of links; remove it")
        target = os.readlink(root + step)
        names[:0] = target.split("/")
        if os.path.isabs(target):
            reached = "/"
    return reached


def custom_root(plan: dict[str, Any]) -> Iterator[str]:
    # Use an overlay even for a read-only root, so that creating mount points does not change the
    # user's directory.
    root = existing(plan["root"], "the root", directory=True)
    yield from ("--overlay-src", root, *saved_layer(plan), "--tmp-overlay", "/")
    if plan["network"]:
        yield from ("--ro-bind-try", RESOLVER, resolved_within(root, RESOLVER))


def scratch_space(plan: dict[str, Any]) -> Iterator[str]:
    # /proc/sys is protected only by user id. Make it read-only, or commands could change kernel
    # settings when the host user is root.
    yield from ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev")
    if plan["snapshot"]:  # it has these directories, with their files
        yield from ("--dir", plan["start"])
        return
    for path in ("/tmp", "/var/tmp"):
        yield from ("--perms", "1777", "--tmpfs", path)
    for path in (plan["user"][2], *([] if plan["workspace"] else [plan["start"]])):
        yield from ("--dir" if plan["private_root"] else "--tmpfs", path)


def bind_mounts(plan: dict[str, Any]) -> Iterator[str]:
    binds = []
    if plan["workspace"]:
        source = existing(plan["workspace"], "the workspace", directory=True)
        if os.path.samefile(source, "/"):
            sys.exit("a workspace of / would hide nothing; name a directory, or use local")
        binds.append(("--bind", source, plan["start"]))
    for mount in plan["mount"]:
        source = existing(mount["source"], "a mount", directory=False)
        destination = os.path.normpath(mount["destination"] or source)
        if not destination.strip("/"):
            sys.exit("a mount cannot cover /; use the option root, or give it a destination")
        binds.append(("--bind" if mount["writable"] else "--ro-bind", source, destination))
    for bind in sorted(binds, key=lambda bind: bind[2].count("/")):  # parents first
        yield from bind


def arguments(plan: dict[str, Any]) -> Iterator[str]:
    uid = str(plan["user"][1])
    yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--uid", uid, "--gid", uid)
    yield from ("--cap-drop", "ALL", "--as-pid-1", "--new-session", "--die-with-parent")
    yield from ("--chdir", "/", "--clearenv", "--setenv", "PATH", plan["path"])
    yield from ("--setenv", "SANDLINE_0", "init")
    if plan["network"]:
        yield "--share-net"
    if plan["filter"]:
        yield from ("--seccomp", memory_file(bytes.fromhex(plan["filter"])))
    yield from custom_root(plan) if plan["root"] else host_system(plan)
    yield from scratch_space(plan)
    if plan.get("lent"):  # before the user's mounts, so that its mount point is never made in one
        yield from ("--ro-bind", *plan["lent"])
    yield from bind_mounts(plan)
    if not plan["private_root"]:
        yield from ("--remount-ro", "/")


def main() -> None:
    plan = json.loads(sys.argv[1])
    flags = list(arguments(plan))
    if plan["snapshot"]:
        refuse_saved_links(plan, flags)
    words = b"".join(os.fsencode(word) + b"\0" for word in flags)
    info = os.dup(1)
    os.set_inheritable(info, True)
    argv = ["bwrap", "--args", memory_file(words), "--info-fd", str(info), "sh", "-c", INIT]
    try:
        os.execvpe("bwrap", argv, {"PATH": os.environ.get("PATH", os.defpath)})
    except FileNotFoundError:
        sys.exit("bubblewrap is not installed; install it, as with `apt install bubblewrap`")


if __name__ == "__main__":
    main()
