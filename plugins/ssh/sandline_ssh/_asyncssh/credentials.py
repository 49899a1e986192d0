"""Choosing the keys to log in with, in the order in which `ssh` offers them."""

import copy
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncssh

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import read_config_file
from sandline_ssh._asyncssh.algorithms import allowed, is_too_short
from sandline_ssh._asyncssh.support import needs_openssh
from sandline_ssh._config.host import HostConfig


class Credentials:
    def __init__(self, config: HostConfig) -> None:
        self._config = config
        self._locked: list[Path] = []
        self._offered: list[Path] = []
        self._hardware: list[Path] = []
        self._keys: list[asyncssh.SSHKeyPair] = []
        self._named: list[bytes] = []
        """The keys and certificates that the config names, in its order."""
        self._certificates: list[asyncssh.SSHCertificate] = []
        for path in config.certificates:
            self._load_certificate(path)
        for path in config.identities:
            self._load(path)
            if path.name.endswith("-cert.pub"):
                self._load_certificate(path)
            elif not config.certificates:
                self._load_certificate(Path(f"{path}-cert.pub"))

    def _load_certificate(self, path: Path) -> None:
        _refuse_if_huge(path)
        with suppress(OSError, ValueError):
            self._certificates.append(certificate := asyncssh.read_certificate(path))
            self._named.append(certificate.public_data)

    def _load(self, path: Path) -> None:
        """Like ssh, skip a key file that cannot be used, unless the target named it."""
        options = self._config.options
        for file in (path, Path(f"{path}.pub")):
            _refuse_if_huge(file)
        try:
            key = asyncssh.read_private_key(path, options.key_passphrase)
        except (OSError, ValueError) as error:
            public = _public_key(path)
            self._named += [public.public_data] if public else []  # the agent may hold it
            if isinstance(error, asyncssh.KeyEncryptionError) or "passphrase" in str(error).lower():
                self._locked.append(path)
            elif options.identity and not public:
                reason = error.strerror if isinstance(error, OSError) else error
                raise InvalidRequest(
                    f"cannot use the identity {path} ({reason}); name a private key file"
                ) from error
            return
        self._named.append(key.public_data)
        if key.get_algorithm().startswith("sk-"):
            self._hardware.append(path)
        elif not is_too_short(self._config, key):
            self._keys += asyncssh.load_keypairs([key])
            self._offered.append(path)

    def agent_socket(self, keyword: str) -> str:
        """The socket that `IdentityAgent` or `ForwardAgent` stands for, or an empty string."""
        value = self._config.settings.get(keyword, "SSH_AUTH_SOCK")
        if value.lower() in ("yes", "true"):
            return self.agent_socket("IdentityAgent")
        if value == "SSH_AUTH_SOCK" or value.startswith("$"):
            return os.environ.get(value.removeprefix("$"), "")
        return os.path.expanduser(value)

    @asynccontextmanager
    async def keys(self) -> AsyncIterator[list[asyncssh.SSHKeyPair]]:
        """Yield the keys. Those of the agent can sign until the block ends."""
        if not (socket := self.agent_socket("IdentityAgent")):
            yield self._in_order([])
            return
        async with asyncssh.SSHAgentClient(socket) as agent:
            held: list[asyncssh.SSHKeyPair] = []
            with suppress(OSError, ValueError):
                held += await agent.get_keys()
            yield self._in_order(held)

    def _in_order(self, held: list[asyncssh.SSHKeyPair]) -> list[asyncssh.SSHKeyPair]:
        """A server allows only a few tries, so the order decides whether we get in."""
        config = self._config
        first = [key for key in held if key.public_data in self._named]
        only_named = config.options.identity or config.settings.is_on("IdentitiesOnly")
        # A locked key with no .pub file may be any of the agent's.
        is_unknown = bool(self._locked) and not all(map(_public_key, self._locked))
        others = held if is_unknown or not only_named else []
        certified = [
            _with_certificate(key, certificate)
            for certificate in self._certificates
            for key in [*held, *self._keys]
            if key.public_data == certificate.key.public_data
        ]
        files = sorted(self._keys + certified, key=lambda key: self._named.index(key.public_data))
        keys: dict[bytes, asyncssh.SSHKeyPair] = {}
        accepted = {name.encode() for name in allowed(config, "PubkeyAcceptedAlgorithms")}
        for key in (*(certified if config.certificates else ()), *first, *others, *files):
            if accepted.intersection(key.host_key_algorithms):
                keys.setdefault(key.public_data, key)
        return _padded(list(keys.values()))

    def refused(self, had_password: bool) -> ConnectFailed:
        config = self._config
        if self._hardware:
            return needs_openssh(config, f"the hardware key {self._hardware[0]}")
        if config.settings.is_on("GSSAPIAuthentication") and _has_kerberos_ticket():
            return needs_openssh(config, "GSSAPIAuthentication")
        tried = [*map(str, self._offered), *(["the password"] if had_password else [])]
        if self._locked:
            fix = f"{self._locked[0]} is locked: ssh-add it, or check SANDLINE_SSH_PASSPHRASE"
        else:
            fix = "check the user, and name a key with identity=FILE or set SANDLINE_SSH_PASSWORD"
        return ConnectFailed(
            f"{config} refused the login as {config.user!r} "
            f"(tried {', '.join(tried) or 'no key file'}); {fix}"
        )


def _padded(keys: list[asyncssh.SSHKeyPair]) -> list[asyncssh.SSHKeyPair]:
    """Add a key that asyncssh will skip.

    It offers an RSA certificate under its SHA-1 name and then under the name that today's servers
    accept, but makes that second try only if another key is left.
    """
    if not keys:
        return keys
    unusable = copy.copy(keys[-1])
    unusable.sig_algorithms = (b"unusable",)
    return [*keys, unusable]


def _with_certificate(
    key: asyncssh.SSHKeyPair, certificate: asyncssh.SSHCertificate
) -> asyncssh.SSHKeyPair:
    certified = copy.copy(key)
    certified.set_certificate(certificate)
    return certified


def _has_kerberos_ticket() -> bool:
    klist = shutil.which("klist")
    return klist is not None and subprocess.call([klist, "-s"]) == 0


def _refuse_if_huge(path: Path) -> None:
    """asyncssh reads a key file without a limit. Any other fault is left for it to report."""
    with suppress(OSError):
        if not path.is_fifo():  # which can be read only once
            read_config_file(path)


def _public_key(path: Path) -> asyncssh.SSHKey | None:
    for candidate in (Path(f"{path}.pub"), path):
        try:
            return asyncssh.read_public_key(candidate)
        except (OSError, ValueError):
            continue
    return None
