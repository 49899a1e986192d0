"""Deciding whether a host's key is the right one, and saying why not."""

import os
from contextlib import suppress
from pathlib import Path

import asyncssh

from sandline import ConnectFailed
from sandline_ssh._config import HostConfig

# In OpenSSH's order. asyncssh would put RSA first, which dropbear offers even with no such key.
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
        # As in OpenSSH, an entry without a port vouches for a key but cannot contradict one.
        self._portless_keys, more_authorities, more_revoked, *_ = known.match(plain, "", None)
        self.trusted = (self._keys, [*authorities, *more_authorities], [*revoked, *more_revoked])

    @property
    def algorithms(self) -> list[str]:
        """Those of the known keys first; then the rest, so that a changed key is seen and named."""
        known = {key.get_algorithm() for key in self._keys or self._portless_keys}
        certified = [f"{name}-cert-v01@openssh.com" for name in _ALGORITHMS if self.trusted[1]]
        return certified + sorted(_ALGORITHMS, key=lambda name: _ALGORITHMS[name] not in known)

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """Called for a key that is not among those trusted."""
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
    """Like ssh, pass over a file that is absent and a line that makes no sense."""
    known = asyncssh.SSHKnownHosts()
    for path in paths:
        try:
            text = path.read_text("utf-8-sig", "replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ConnectFailed(f"cannot read the host keys in {path}: {error.strerror}") from error
        for line in text.splitlines():
            with suppress(ValueError):
                known.load(line)
    return known
