"""What the user's SSH config says about a host."""

import getpass
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from asyncssh.config import ConfigParseError, SSHClientConfig

from sandline import InvalidRequest
from sandline_ssh._options import HostKeyPolicy, SshOptions

_POLICIES: dict[str, HostKeyPolicy] = {
    "accept-new": "accept-new",
    **dict.fromkeys(["no", "off", "false"], "ignore"),
}


class _Config(SSHClientConfig):
    """asyncssh's parser, which skips StrictHostKeyChecking unless it is told about it."""

    _handlers: ClassVar[dict[str, Any]] = SSHClientConfig._handlers | {  # type: ignore[misc]
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string)
    }


@dataclass(frozen=True)
class Address:
    """A host as the user named it, which may be an alias."""

    host: str
    port: int | None = None
    user: str | None = None


class HostConfig:
    def __init__(self, address: Address, options: SshOptions) -> None:
        self.address = address
        self.options = options
        self.files = _config_files(options)
        try:
            self._config = self._load(None, final=False)
            if self._config.has_match_final():
                self._config = self._load(self._config, final=True)
        except (ConfigParseError, OSError, UnicodeError) as error:
            raise InvalidRequest(f"cannot read the SSH config ({error}); correct it") from error
        self.host: str = self.get("Hostname") or address.host
        self.port: int = self.get("Port") or 22
        self.user: str = self.get("User") or getpass.getuser()

    def _load(self, earlier: Any, final: bool) -> Any:
        user, port = self.address.user or (), self.address.port or ()
        where = (getpass.getuser(), user, self.address.host, port)
        return _Config.load(earlier, self.files, final, False, final, *where)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def get(self, name: str) -> Any:
        return self._config.get(name)

    def paths(self, name: str, *defaults: str) -> list[Path]:
        found = self.get(name)
        return [Path(path).expanduser() for path in (defaults if found is None else found)]

    @property
    def host_key_policy(self) -> HostKeyPolicy:
        configured = (self.get("StrictHostKeyChecking") or "").lower()
        return self.options.host_keys or _POLICIES.get(configured, "strict")

    @property
    def jumps(self) -> list[Address]:
        try:
            hops = [
                urlsplit("//" + hop.removeprefix("ssh://"))
                for hop in (self.get("ProxyJump") or "").split(",")
                if hop
            ]
            return [Address(_host_as_written(hop.netloc), hop.port, hop.username) for hop in hops]
        except ValueError as error:
            raise InvalidRequest(f"ProxyJump takes [user@]host[:port] ({error})") from error


def _host_as_written(netloc: str) -> str:
    """urlsplit would fold the case, but aliases are matched exactly."""
    location = netloc.rpartition("@")[2]
    return location[1:].partition("]")[0] if location[:1] == "[" else location.partition(":")[0]


def _config_files(options: SshOptions) -> list[Path]:
    if options.config:
        return [options.config.expanduser()]
    usual = [Path("~/.ssh/config").expanduser(), Path("/etc/ssh/ssh_config")]
    return [path for path in usual if os.access(path, os.R_OK)]
