"""Verifies a server's host key, and explains why a key was rejected."""

import logging
import os

import asyncssh

from sandline import ConnectFailed
from sandline_ssh._asyncssh.algorithms import allowed, is_too_short, rsa_bits
from sandline_ssh._asyncssh.known_hosts import KnownHosts
from sandline_ssh._asyncssh.support import needs_openssh
from sandline_ssh._config.host import HostConfig

_logger = logging.getLogger("sandline")


class HostKeyCheck(asyncssh.SSHClient):
    def __init__(self, config: HostConfig) -> None:
        self.refusal: ConnectFailed | None = None
        self.changed: ConnectFailed | None = None
        """Set if the key has changed. Should we go on, the host gets no password and no agent."""
        self._config = config
        self._connection: asyncssh.SSHClientConnection | None = None
        self._own_files, shared = config.known_hosts
        known = KnownHosts([*self._own_files, *shared])

        alias = config.settings.get("HostKeyAlias").lower()
        plain = alias or config.host.lower()
        self._name = plain if alias or config.port == 22 else f"[{plain}]:{config.port}"
        self._keys = known.keys(self._name)
        # As in OpenSSH, an entry without a port can confirm a key, but a mismatch with such an
        # entry does not count as a changed key.
        self._portless_keys = known.keys(plain)
        self._authorities = known.keys(self._name, plain, marker="@cert-authority")
        self._revoked = known.keys(self._name, plain, marker="@revoked")
        # A revoked authority bars a host even if its key is known.
        self._wants_certificate = bool(self._authorities or self._revoked)
        if self._authorities:
            self._check_authorities()

    def _check_authorities(self) -> None:
        """asyncssh does not show us a certificate, so we cannot judge how it was signed."""
        for keyword in ("CASignatureAlgorithms", "RequiredRSASize"):
            if self._config.settings.is_changed(keyword):
                raise needs_openssh(self._config, f"a host certificate and the setting {keyword}")
        if self._config.may_use_openssh and any(map(rsa_bits, self._authorities)):
            raise needs_openssh(self._config, "an authority that may have signed with SHA-1")

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn

    @property
    def is_exchanging_keys(self) -> bool:
        if not self._connection:
            return False
        known = self._connection.get_extra_info
        return bool(known("server_version") and not known("recv_cipher"))

    @property
    def trusted(self) -> tuple[list[asyncssh.SSHKey], ...]:
        """No plain key is listed, so that each one comes to `validate_host_public_key`."""
        return [], self._authorities, self._revoked

    @property
    def algorithms(self) -> list[str]:
        """The host key algorithms to offer, with those of the known keys first.

        The others are offered too, so that a key of a new type is received and reported as changed.
        """
        names = allowed(self._config, "HostKeyAlgorithms")
        if not self._wants_certificate:
            names = [name for name in names if "-cert-" not in name] or names
        keys = self._keys or self._portless_keys
        known = {name.decode() for key in keys for name in key.sig_algorithms}
        # RSA goes last, as in OpenSSH: dropbear offers it even when it has no RSA key.
        return sorted(names, key=lambda n: ("-cert-" not in n, n not in known, "rsa" in n))

    def should_try_again(self, failure: str) -> bool:
        """Prepare for the second try that `ssh` would make within one connection, if any."""
        if "revoked" in failure:
            return False
        if self._wants_certificate and not self.refusal:  # it is bad, so judge the key
            self._authorities, self._wants_certificate = [], False
            return True
        if self.refusal is self.changed is not None and self._config.host_key_policy == "no":
            _logger.warning("going on because of StrictHostKeyChecking, but %s", self.changed)
            self.refusal = None
            return True
        return False

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        policy = self._config.host_key_policy
        if is_too_short(self._config, key):
            self.refusal = ConnectFailed(
                f"the host key of {self._config} is shorter than RequiredRSASize; ask its owner"
            )
        elif policy == "ignore" or self.changed or key in (self._keys or self._portless_keys):
            return True
        elif self._keys:
            self.refusal = self.changed = ConnectFailed(
                f"the host key of {self._config} has changed to {key.get_fingerprint()}, so this "
                f"may be an impostor; if you expected that, run: "
                f"ssh-keygen -R '{self._name}' -f {self._where}"
            )
        elif policy != "strict" and self._own_files:
            self._remember(key)
        else:
            fix = "host_keys=accept-new" + ("" if self._own_files else " and known_hosts=FILE")
            self.refusal = ConnectFailed(
                f"the host key of {self._config} ({key.get_fingerprint()}) is not in "
                f"{self._where}; if it is right, connect once with the option {fix}"
            )
        return self.refusal is None

    @property
    def _where(self) -> str:
        return str(self._own_files[0]) if self._own_files else "any known_hosts file"

    def _remember(self, key: asyncssh.SSHKey) -> None:
        entry = f"{self._name} {key.export_public_key().decode().strip()}\n".encode()
        path = self._own_files[0]
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with path.open("a+b", buffering=0) as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                file.write(entry if file.read(1) in (b"", b"\n") else b"\n" + entry)
        except OSError as error:
            problem = f"cannot record the host key in {path} ({error.strerror})"
            if self._config.options.host_keys:
                fix = "set the option known_hosts to a file that you can write"
                self.refusal = ConnectFailed(f"{problem}; {fix}")
            else:  # the config decides, and ssh goes on
                _logger.warning("%s", problem)
