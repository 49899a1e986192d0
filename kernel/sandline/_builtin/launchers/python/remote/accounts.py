"""Acting as another user, which the launcher does itself when it is root."""

from __future__ import annotations

import os
import pwd

from .failure import Failure
from .system import read


class Account:
    """With `like_an_engine`, `user` is read as by `docker exec --user`, and else as by su."""

    def __init__(self, user: str, environment: dict[bytes, bytes], like_an_engine: bool) -> None:
        name, _, group = user.partition(":") if like_an_engine else (user, "", "")
        entry = _find(name)
        if not entry and not (like_an_engine and name.isdecimal() and int(name) < 2**31):
            raise Failure("invalid", f"there is no user {user!r}; `getent passwd` lists them")
        self.uid, self.gid = (entry.pw_uid, entry.pw_gid) if entry else (int(name), 0)
        self.groups = os.getgrouplist(entry.pw_name, self.gid) if entry and not group else []
        self.variables = {b"HOME": os.fsencode(entry.pw_dir if entry else "/")}
        if like_an_engine:
            self.gid = _group_id(group) if group else self.gid
            # The container's own settings apply to every user: further groups, and HOME.
            root = _find("0")
            self.groups += set(os.getgroups()) - set(
                os.getgrouplist(root.pw_name if root else "", 0)
            )
            if environment.get(b"HOME") != os.fsencode(root.pw_dir if root else "/"):
                self.variables = {}
        elif entry:
            self.variables.update(dict.fromkeys((b"USER", b"LOGNAME"), os.fsencode(entry.pw_name)))

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)

    def __enter__(self) -> None:
        """Take the user's rights for a while. The user still cannot signal this process."""
        self._own = os.getegid(), os.getgroups()
        try:
            os.setgroups(self.groups)
            os.setegid(self.gid)
            os.seteuid(self.uid)
        except OSError:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        os.seteuid(0)
        os.setegid(self._own[0])
        os.setgroups(self._own[1])


def _find(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        return None


def _group_id(group: str) -> int:
    if group.isdecimal():
        return int(group)
    for line in read("/etc/group").splitlines():
        if line.startswith(os.fsencode(f"{group}:")):
            return int(line.split(b":")[2])
    raise Failure("invalid", f"there is no group {group!r}; `getent group` lists them")
