"""The options of `ssh://` targets."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from sandline.plugin import LauncherOptions, Repeated

HostKeyPolicy = Literal["strict", "accept-new", "ignore"]
SECRETS = ("SANDLINE_SSH_PASSWORD", "SANDLINE_SSH_PASSPHRASE")


class SshOptions(LauncherOptions):
    client: Literal["auto", "asyncssh", "openssh"] = "auto"
    """`auto` is `asyncssh`, unless the config needs something that only the system's `ssh` has."""
    identity: Repeated[Path] = ()
    """Private key files, used instead of the config's and the agent's."""
    passphrase: SecretStr | None = None
    password: SecretStr | None = None
    known_hosts: Path | None = None
    host_keys: HostKeyPolicy | None = None
    """Defaults to what the config's StrictHostKeyChecking says, or else to `strict`."""
    connect_to: str | None = Field(default=None, pattern=r"^.+:[0-9]{1,5}$")
    """A host:port to connect to instead, such as a port forward.

    The target's host name is still used for the config and the host key.
    """
    config: Path | None = None
    """The SSH config file to read instead of ~/.ssh/config and /etc/ssh/ssh_config."""

    @property
    def key_passphrase(self) -> str | None:
        return secret(self.passphrase, "SANDLINE_SSH_PASSPHRASE")


def secret(option: SecretStr | None, variable: str) -> str | None:
    return option.get_secret_value() if option is not None else os.environ.get(variable)
