"""The settings for each host on the way to a target, from the config and the target's options."""

import os
import pwd
import re
import shutil
from pathlib import Path

from sandline import InvalidRequest
from sandline_ssh._config.ask_ssh import ask_ssh
from sandline_ssh._config.settings import OFF, Address, Settings, matches
from sandline_ssh._config.without_ssh import read_without_ssh
from sandline_ssh._options import SshOptions

_MAX_JUMPS = 8
_JUMP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?")
_DEFAULT_KEYS = [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")]


def find_ssh() -> str | None:
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # ssh refuses to run without an account, as in some containers
        return None
    return shutil.which("ssh")


class HostConfig:
    def __init__(self, address: Address, options: SshOptions) -> None:
        self.options = options
        self.ssh = find_ssh()
        self.settings: Settings = (
            ask_ssh(self.ssh, address, options) if self.ssh else read_without_ssh(address, options)
        )
        self.host, self.port, self.user = self.settings.host, self.settings.port, self.settings.user

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def may_use_openssh(self) -> bool:
        return bool(self.ssh) and self.options.client != "asyncssh"

    @property
    def identities(self) -> list[Path]:
        named = [path.expanduser() for path in self.options.identity]
        return named or self._paths("IdentityFile", *_DEFAULT_KEYS)

    @property
    def certificates(self) -> list[Path]:
        return self._paths("CertificateFile")

    def _paths(self, keyword: str, *defaults: str) -> list[Path]:
        names = self.settings.all(keyword, *defaults)
        return [Path(self.settings.expand(os.path.expanduser(name))) for name in names]

    @property
    def known_hosts(self) -> tuple[list[Path], list[Path]]:
        """The user's own files, and the machine's."""
        if self.options.known_hosts:
            return [self.options.known_hosts.expanduser()], []
        own = self.settings.all("UserKnownHostsFile", "~/.ssh/known_hosts")
        shared = self.settings.all("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts")
        return list(map(_path, own)), list(map(_path, shared))

    @property
    def host_key_policy(self) -> str:
        """A value of the option `host_keys`, or `no`, which only the config can ask for."""
        configured = self.settings.get("StrictHostKeyChecking").lower()
        if configured != "accept-new":
            configured = "no" if configured in OFF else "strict"
        return self.options.host_keys or configured

    def sends(self, variable: str) -> bool:
        return matches(variable, self.settings.all("SendEnv"))

    @property
    def proxy_command(self) -> str:
        return self.settings.expand(self.settings.get("ProxyCommand"), variables=False)

    @property
    def jumps(self) -> list[Address]:
        hops = self.settings.expand(self.settings.get("ProxyJump"), variables=False)
        return [_jump(hop) for hop in hops.split(",") if hop]


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))


def _jump(hop: str) -> Address:
    if not (found := _JUMP.fullmatch(hop)):
        raise InvalidRequest(f"ProxyJump takes [user@]host[:port], not {hop!r}")
    user, bracketed, plain, port = found.groups()
    return Address(bracketed or plain, int(port) if port else None, user)


def route_to(address: Address, options: SshOptions, depth: int = 0) -> list[HostConfig]:
    """Return the hosts to connect through, in order: the jump hosts, then `address` itself."""
    if depth > _MAX_JUMPS:
        raise InvalidRequest(f"ProxyJump forms a loop at {address.host!r}; correct the SSH config")
    config = HostConfig(address, options)
    if not (jumps := config.jumps):
        return [config]
    later = [HostConfig(jump, options) for jump in jumps[1:]]
    return [*route_to(jumps[0], options, depth + 1), *later, config]
