"""A host as the user named it, and the settings that a config gives it."""

import fnmatch
import getpass
import hashlib
import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path

from sandline import InvalidRequest

_SHELL_SYNTAX = re.compile(r"""^-|[\s\x00-\x1f'"`;&<>|(){}]|\$.""")
_OLD_NAMES = {
    "challengeresponseauthentication": "kbdinteractiveauthentication",
    "pubkeyacceptedkeytypes": "pubkeyacceptedalgorithms",
}
OFF = ("no", "off", "false", "none")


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

    def arguments(self) -> list[str]:
        """Return the arguments that name this host to `ssh`."""
        port = ["-p", str(self.port)] if self.port else []
        user = ["-l", self.user] if self.user else []
        return [*port, *user, "--", self.host]


def canonical(keyword: str) -> str:
    return _OLD_NAMES.get(keyword.lower(), keyword.lower())


def matches(name: str, patterns: list[str]) -> bool:
    """Whether a pattern fits `name`, and no pattern that begins with `!` does."""
    hits = [pattern for pattern in patterns if _fits(name, pattern.lstrip("!"))]
    return bool(hits) and not any(hit.startswith("!") for hit in hits)


def _fits(name: str, pattern: str) -> bool:
    if "*" in pattern or "?" in pattern:
        return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))
    return name == pattern  # compiling each name of a long known_hosts would take seconds


@dataclass
class Settings:
    address: Address
    values: dict[str, list[str]] = field(default_factory=dict)
    """By keyword, in lower case."""
    changed: dict[str, str] = field(default_factory=dict)
    """The keywords whose values are not the default, and how to spell each in a message."""

    def get(self, keyword: str, default: str = "") -> str:
        value = self.values.get(keyword.lower(), [default])[0]
        return "" if value.lower() == "none" else value

    def all(self, keyword: str, *defaults: str) -> list[str]:
        values = self.values.get(keyword.lower(), defaults)
        return [value for value in values if value.lower() != "none"]

    def is_on(self, keyword: str, default: str = "no") -> bool:
        return (self.get(keyword, default).lower() or "no") not in OFF

    def is_changed(self, keyword: str) -> bool:
        return keyword.lower() in self.changed

    @property
    def host(self) -> str:
        return self.get("HostName", self.address.host)

    @property
    def port(self) -> int:
        return self.address.port or int(self.get("Port", "22"))

    @property
    def user(self) -> str:
        return self.address.user or self.get("User") or getpass.getuser()

    def expand(self, text: str, *, variables: bool = True) -> str:
        """Replace the `%` tokens of ssh_config, and if asked, each `${VARIABLE}`."""
        machine, jump = socket.gethostname(), self.get("ProxyJump")
        everything = f"{machine}{self.host}{self.port}{self.user}{jump}"
        tokens = {
            "%": "%",
            "C": hashlib.sha1(os.fsencode(everything), usedforsecurity=False).hexdigest(),
            "d": str(Path.home()),
            "h": self.host,
            "i": str(os.getuid()),
            "j": jump,
            "k": self.get("HostKeyAlias") or self.address.host,
            "L": machine.partition(".")[0],
            "l": machine,
            "n": self.address.host,
            "p": str(self.port),
            "r": self.user,
            "u": getpass.getuser(),
        }

        def value(found: re.Match[str]) -> str:
            return tokens[found[1]] if found[0][0] == "%" else os.environ[found[2]]

        try:
            return re.sub(r"%(.)|\$\{(\w+)\}" if variables else "%(.)", value, text)
        except KeyError as error:
            raise unreadable(f"{error} has no value in {text!r}") from None


def unreadable(reason: object) -> InvalidRequest:
    return InvalidRequest(f"cannot read the SSH config ({reason}); correct it")
