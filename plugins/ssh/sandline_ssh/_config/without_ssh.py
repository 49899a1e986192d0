"""Reads the config on a machine that has no `ssh` to ask. It refuses what it cannot follow."""

import getpass
import glob
import os
import re
import shlex
import subprocess
from pathlib import Path

from sandline.plugin import read_config_file
from sandline_ssh._config.settings import OFF, Address, Settings, canonical, matches, unreadable
from sandline_ssh._options import SshOptions

_LINE = re.compile(r"\s*([^\s=#][^\s=]*)\s*=?\s*(.*?)\s*")
_UP_TO_A_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S|\s(?!#))*""")
_ADDED_UP = ("identityfile", "certificatefile", "sendenv")
_EXPANDED = ("userknownhostsfile", "identityagent", "forwardagent", "controlpath")
_MAX_DEPTH = 16


def read_without_ssh(address: Address, options: SshOptions) -> Settings:
    usual = [Path("~/.ssh/config").expanduser(), Path("/etc/ssh/ssh_config")]
    files = [options.config.expanduser()] if options.config else list(filter(_is_readable, usual))
    reader = _Reader(Settings(address))
    settings = reader.settings
    for reader.is_final in (False, True):
        if reader.is_final and not reader.wants_final:
            break
        for path in files:
            reader.read(path, usual[path == usual[1]].parent)
        host = settings.host  # the zone of an IPv6 address keeps its case
        settings.values["hostname"] = [host if ":" in host else host.lower()]
    for keyword in settings.values.keys() & _EXPANDED:
        settings.values[keyword] = list(map(settings.expand, settings.values[keyword]))
    return settings


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK)


class _Reader:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_final = self.wants_final = False

    def read(self, path: Path, directory: Path, depth: int = 0) -> None:
        """`directory` is where a relative `Include` starts."""
        try:
            lines = read_config_file(path).decode("utf-8-sig", "replace").splitlines()
        except OSError as error:
            raise unreadable(error) from error
        applies = True
        for number, line in enumerate(lines, 1):
            if not (found := _LINE.fullmatch(line)):
                continue
            try:
                keyword, words = canonical(found[1]), _words(*found.groups())
                if keyword == "host":
                    name = self.settings.host if self.is_final else self.settings.address.host
                    applies = matches(name, words)
                elif keyword == "match":
                    applies = self._match(words)
                elif applies and keyword == "include":
                    self._include(words, directory, depth)
                elif applies:
                    self._set(found[1], words)
            except ValueError as error:
                raise unreadable(f"{path} line {number}: {error}") from None

    def _include(self, patterns: list[str], directory: Path, depth: int) -> None:
        if depth == _MAX_DEPTH:
            raise ValueError("Include forms a loop")
        for pattern in patterns:
            if "%" in pattern or "${" in pattern:
                raise ValueError("an Include with tokens needs OpenSSH's `ssh`, so install that")
            for name in sorted(glob.glob(os.path.expanduser(pattern), root_dir=directory)):
                if not (directory / name).is_dir():
                    self.read(directory / name, directory, depth + 1)

    def _match(self, words: list[str]) -> bool:
        settings, applies = self.settings, True
        names = {
            "host": settings.host.lower(),
            "originalhost": settings.address.host.lower(),
            "user": settings.user,
            "localuser": getpass.getuser(),
        }
        while words:
            word, _, argument = words.pop(0).partition("=")
            criterion = word.lower().removeprefix("!")
            if criterion in ("all", "final", "canonical"):
                self.wants_final |= criterion == "final"
                holds = criterion == "all" or self.is_final
            elif criterion not in (*names, "exec"):
                raise ValueError(f"`Match {criterion}` needs OpenSSH's `ssh`, so install that")
            elif not (argument := argument or (words.pop(0) if words else "")):
                raise ValueError(f"`Match {criterion}` needs a value")
            elif criterion == "exec":
                holds = applies and _succeeds(settings.expand(argument, variables=False))
            else:
                patterns = argument.lower() if "host" in criterion else argument
                holds = matches(names[criterion], patterns.split(","))
            applies &= holds != word.startswith("!")
        return applies

    def _set(self, written: str, words: list[str]) -> None:
        keyword, values = canonical(written), self.settings.values
        if keyword == "port" and not (words[0].isdecimal() and 0 < int(words[0]) < 65536):
            raise ValueError(f"{words[0]!r} is not a port")
        if keyword == "hostname":
            words = [words[0].replace("%h", self.settings.address.host).replace("%%", "%")]
        if keyword in _ADDED_UP:
            for word in words:
                earlier = values.setdefault(keyword, [])
                if keyword == "sendenv" and word.startswith("-"):
                    values[keyword] = [name for name in earlier if not matches(name, [word[1:]])]
                elif word not in earlier:
                    earlier.append(word)
        elif not self._is_decided(keyword):
            values[keyword] = words
            if words[0].lower() not in OFF:
                self.settings.changed[keyword] = written

    def _is_decided(self, keyword: str) -> bool:
        """The first value wins, and so does the first kind of proxy, except `ProxyJump none`."""
        if keyword == "proxyjump" and "proxycommand" in self.settings.values:
            return True
        if keyword == "proxycommand" and self.settings.get("ProxyJump"):
            return True
        return keyword in self.settings.values


def _words(keyword: str, rest: str) -> list[str]:
    if not rest or rest[0] == "#":
        raise ValueError(f"{keyword} has no value")
    if keyword.lower().endswith("command"):
        return [rest]
    found = _UP_TO_A_COMMENT.match(rest)
    return shlex.split(found[0] if found else rest)


def _succeeds(command: str) -> bool:
    nothing = subprocess.DEVNULL
    shell = os.environ.get("SHELL") or "/bin/sh"
    return not subprocess.call([shell, "-c", command], stdin=nothing, stdout=nothing)
