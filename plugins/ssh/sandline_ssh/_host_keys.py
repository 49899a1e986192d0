"""Verifies a server's host key, and explains why a key was rejected."""

import os
from contextlib import suppress
from pathlib import Path

import asyncssh

from sandline import ConnectFailed
from sandline.plugin import read_config_file
from sandline_ssh._config import HostConfig

# In OpenSSH's order. asyncssh would put RSA first, and dropbear offers RSA even when it has no RSA
# key.
_ALGORITHMS = {
    "ssh-ed25519": "ssh-ed25519",
    **{f"ecdsa-sha2-nistp{bits}": f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)},
    "rsa-sha2-512": "ssh-rsa",
    "rsa-sha2-256": "ssh-rsa",
}


class HostKeyCheck(asyncssh.SSHClient):
    def __init__(self, config: HostConfig) -> None:
        self.refusal: ConnectFailed | None = None
        self._config = config
        if config.options.known_hosts:
            self._own_files, shared = [config.options.known_hosts.expanduser()], []
        else:
            self._own_files = config.paths("UserKnownHostsFile", "~/.ssh/known_hosts")
            shared = config.paths("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts")
        known = _read([*self._own_files, *shared])

        alias = config.get("HostKeyAlias")
        plain = alias or config.host.lower()
        self._name = plain if alias or config.port == 22 else f"[{plain}]:{config.port}"
        self._keys, authorities, revoked, *_ = known.match(self._name, "", None)
        # As in OpenSSH, an entry without a port can confirm a key, but a mismatch with such an
        # entry does not count as a changed key.
        self._portless_keys, more_authorities, more_revoked, *_ = known.match(plain, "", None)
        self.trusted = (self._keys, [*authorities, *more_authorities], [*revoked, *more_revoked])

    @property
    def algorithms(self) -> list[str]:
        """The host key algorithms to offer, with those of the known keys first.

        The others are offered too, so that a key of a new type is received and reported as changed.
        """
        known = {key.get_algorithm() for key in self._keys or self._portless_keys}
        certified = [f"{name}-cert-v01@openssh.com" for name in _ALGORITHMS if self.trusted[1]]
        return certified + sorted(_ALGORITHMS, key=lambda name: _ALGORITHMS[name] not in known)

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """Decide whether to accept a key. asyncssh calls this only for keys not in `trusted`."""
        policy = self._config.host_key_policy
        if policy == "ignore" or (not self._keys and key in self._portless_keys):
            return True
        if self._keys:
            self.refusal = ConnectFailed(
                f"the host key of {self._config} has changed to {key.get_fingerprint()}, so this "
                f"may be an impostor; if you expected that, run: "
                f"ssh-keygen -R '{self._name}' -f {self._where}"
            )
        elif policy == "accept-new":
            self._remember(key)
        else:
            self.refusal = ConnectFailed(
                f"the host key of {self._config} ({key.get_fingerprint()}) is not in "
                f"{self._where}; if it is right, connect once with the option host_keys=accept-new"
            )
        return self.refusal is None

    @property
    def _where(self) -> str:
        return str(self._own_files[0]) if self._own_files else "any known_hosts file"

    def _remember(self, key: asyncssh.SSHKey) -> None:
        entry = f"{self._name} {key.export_public_key().decode().strip()}\n".encode()
        for path in self._own_files[:1]:
            try:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with path.open("a+b", buffering=0) as file:
                    file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                    file.write(entry if file.read(1) in (b"", b"\n") else b"\n" + entry)
            except OSError as error:
                self.refusal = ConnectFailed(
                    f"cannot record the host key in {path} ({error.strerror}); "
                    "set the option known_hosts to a file that you can write"
                )


def _read(paths: list[Path]) -> asyncssh.SSHKnownHosts:
    """Load known_hosts files. Like ssh, skip missing files and lines that cannot be parsed."""
    known = asyncssh.SSHKnownHosts()
    for path in paths:
        try:
            text = read_config_file(path).decode("utf-8-sig", "replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ConnectFailed(f"cannot read the host keys in {path}: {error.strerror}") from error
        for line in text.splitlines():
            with suppress(ValueError):
                known.load(line)
    return known
