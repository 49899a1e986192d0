"""Looks up a name in known_hosts files. asyncssh's own reader matches names unlike `ssh`."""

import base64
import hmac
import os
from contextlib import suppress
from pathlib import Path

import asyncssh

from sandline import ConnectFailed
from sandline.plugin import read_config_file
from sandline_ssh._config.settings import matches


class KnownHosts:
    """Like ssh, it skips missing files and lines that cannot be parsed."""

    def __init__(self, paths: list[Path]) -> None:
        self._lines: list[list[str]] = []
        for path in paths:
            try:
                text = read_config_file(path).decode("utf-8-sig", "replace")
            except FileNotFoundError:
                continue
            except OSError as error:
                problem = f"cannot read the host keys in {path}: {error.strerror}"
                raise ConnectFailed(problem) from error
            for words in filter(None, map(str.split, text.splitlines())):
                if not words[0].startswith("#"):
                    self._lines.append(words if words[0].startswith("@") else ["", *words])

    def keys(self, *names: str, marker: str = "") -> list[asyncssh.SSHKey]:
        found = []
        for words in (words for words in self._lines if words[0] == marker):
            with suppress(ValueError):
                hosts, kind, key = words[1:4]
                if any(_covers(hosts, name) for name in names):
                    found.append(asyncssh.import_public_key(f"{kind} {key}"))
        return found


def _covers(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        salt, digest = map(base64.b64decode, hosts[3:].split("|"))
        return hmac.digest(salt, os.fsencode(name), "sha1") == digest
    return matches(name, hosts.lower().split(","))
