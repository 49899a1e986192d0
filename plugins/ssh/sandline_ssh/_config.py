"""Reads the settings for one host from the user's SSH config."""

import getpass
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncssh
from asyncssh import ConfigParseError
from asyncssh.config import SSHClientConfig

from sandline import InvalidRequest
from sandline.plugin import read_config_file
from sandline_ssh._options import HostKeyPolicy, SshOptions

_LENIENT = ("accept-new", "no", "off", "false")
_UP_TO_A_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S|\s(?!#))*""")
_COMMAND_OPTION = re.compile(r"\s*\w+command\b", re.IGNORECASE)
_SHELL_SYNTAX = re.compile(r"""^-|[\s\x00-\x1f'"`;&<>|(){}]|\$.""")


class _Config(SSHClientConfig):
    """asyncssh's config parser, extended to handle more of what OpenSSH accepts.

    It adds trailing comments, a byte order mark, `StrictHostKeyChecking`, and `%` tokens in
    `UserKnownHostsFile`. asyncssh has no public way to do this, so pyproject.toml caps its version.
    """

    _percent_expand = SSHClientConfig._percent_expand | {"UserKnownHostsFile"}
    _handlers = {
        name: handler
        for name, handler in SSHClientConfig._handlers.items()
        if not name.startswith(("serveralive", "connecttimeout"))  # our own options set these
    } | {
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string),
        # ssh runs this in a shell, so keep it as one string. asyncssh 2.24.2 would split it.
        "proxycommand": ("ProxyCommand", SSHClientConfig._set_string),
    }

    def parse(self, path: Path) -> None:
        lines = re.split("\r\n?|\n", read_config_file(path).decode("utf-8-sig", "replace"))
        with tempfile.TemporaryDirectory() as directory:
            copy = Path(directory, "config")
            copy.write_text("\n".join(map(_without_comment, lines)))
            try:
                super().parse(copy)
            except ConfigParseError as error:
                raise ConfigParseError(str(error).replace(str(copy), str(path))) from None


def _without_comment(line: str) -> str:
    found = None if _COMMAND_OPTION.match(line) else _UP_TO_A_COMMENT.match(line)
    return found[0] if found else line


@dataclass(frozen=True)
class Address:
    """A host as the user named it, which may be an alias."""

    host: str
    port: int | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        # The config can insert the host or the user into a shell command, as %h or %r.
        for name in (self.host, self.user or ""):
            if _SHELL_SYNTAX.search(name):
                raise InvalidRequest(
                    f"{name!r} is not a valid host or user name; correct the target"
                )


class HostConfig:
    def __init__(self, address: Address, options: SshOptions) -> None:
        self.address = address
        self.options = options
        self._files = _config_files(options)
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
        return _Config.load(earlier, self._files, final, False, final, *where)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def base_options(self) -> asyncssh.SSHClientConnectionOptions:
        """Return options that hold the parsed config, so that asyncssh does not parse it again."""
        options = asyncssh.SSHClientConnectionOptions(
            config=None, client_keys=None, x509_trusted_certs=None
        )
        options.config = self._config
        return options

    def get(self, name: str) -> Any:
        return self._config.get(name)

    def paths(self, name: str, *defaults: str) -> list[Path]:
        found = self.get(name)
        return [Path(path).expanduser() for path in (defaults if found is None else found)]

    @property
    def host_key_policy(self) -> HostKeyPolicy:
        configured = (self.get("StrictHostKeyChecking") or "").lower()
        return self.options.host_keys or ("accept-new" if configured in _LENIENT else "strict")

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
    """Return the host with its case intact. urlsplit lowercases it, but aliases match by case."""
    location = netloc.rpartition("@")[2]
    return location[1:].partition("]")[0] if location[:1] == "[" else location.partition(":")[0]


def _config_files(options: SshOptions) -> list[Path]:
    if options.config:
        return [options.config.expanduser()]
    usual = [Path("~/.ssh/config").expanduser(), Path("/etc/ssh/ssh_config")]
    return [path for path in usual if os.access(path, os.R_OK)]
