"""Choosing the keys and the password to log in with."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import asyncssh
from pydantic import SecretStr

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import read_config_file
from sandline_ssh._config import HostConfig

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Credentials:
    def __init__(self, config: HostConfig, password: str | None) -> None:
        self._config = config
        self._password = password
        self._locked: list[Path] = []
        self._offered: list[Path] = []
        self._keys: list[asyncssh.SSHKeyPair] = []
        named = [path.expanduser() for path in config.options.identity]
        self._paths = named or config.paths("IdentityFile", *_DEFAULT_KEYS)
        for path in self._paths:
            self._load(path, required=bool(named))
        self._only_these = bool(named or config.get("IdentitiesOnly"))

    def _load(self, path: Path, required: bool) -> None:
        passphrase = secret(self._config.options.passphrase, "SANDLINE_SSH_PASSPHRASE")
        certificates = [c for c in self._config.paths("CertificateFile") if c.is_file()]
        for file in (path, Path(f"{path}.pub"), Path(f"{path}-cert.pub"), *certificates):
            _refuse_if_huge(file)
        try:
            self._keys += asyncssh.load_keypairs([path], passphrase, certificates)
            self._offered.append(path)
        except (OSError, ValueError) as error:
            if isinstance(error, asyncssh.KeyEncryptionError) or "passphrase" in str(error).lower():
                self._locked.append(path)  # the agent may hold it
            elif required and not _public_key(path):
                reason = error.strerror if isinstance(error, OSError) else error
                raise InvalidRequest(
                    f"cannot use the identity {path} ({reason}); name a private key file"
                ) from error

    def arguments(self) -> dict[str, Any]:
        """Return the login arguments for `asyncssh.connect`.

        The keys are already loaded, because asyncssh would fail on a key file that ssh skips.
        """
        arguments: dict[str, Any] = {
            "client_keys": self._keys,  # if empty, asyncssh looks for its default keys
            "client_certs": [],
            "password": self._password,
            "agent_identities": None,
        }
        if self._only_these:
            public_keys = [_public_key(path) for path in self._paths if path not in self._offered]
            if any(public_keys):
                arguments["agent_identities"] = [key for key in public_keys if key]
            elif not self._locked:
                arguments["agent_path"] = None
        return arguments

    def refused(self) -> ConnectFailed:
        tried = [*map(str, self._offered), *(["the password"] if self._password else [])]
        if self._locked:
            fix = f"{self._locked[0]} is locked: ssh-add it, or check SANDLINE_SSH_PASSPHRASE"
        else:
            fix = "check the user, and name a key with identity=FILE or set SANDLINE_SSH_PASSWORD"
        return ConnectFailed(
            f"{self._config} refused the login as {self._config.user!r} "
            f"(tried {', '.join(tried) or 'no key file'}); {fix}"
        )


def _refuse_if_huge(path: Path) -> None:
    """asyncssh reads a key file without a limit. Any other fault is left for it to report."""
    with suppress(OSError):
        if not path.is_fifo():  # which can be read only once
            read_config_file(path)


def secret(option: SecretStr | None, variable: str) -> str | None:
    return option.get_secret_value() if option is not None else os.environ.get(variable)


def _public_key(path: Path) -> asyncssh.SSHKey | None:
    for candidate in (Path(f"{path}.pub"), path):
        try:
            return asyncssh.read_public_key(candidate)
        except (OSError, ValueError):
            continue
    return None
