"""The options of `ssh://` targets."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from sandline.plugin import LauncherOptions, Repeated

HostKeyPolicy = Literal["strict", "accept-new", "ignore"]


class SshOptions(LauncherOptions):
    identity: Repeated[Path] = ()
    """Private key files, used instead of the config's and the agent's."""
    passphrase: SecretStr | None = None
    password: SecretStr | None = None
    known_hosts: Path | None = None
    host_keys: HostKeyPolicy | None = None
    """By default the config's StrictHostKeyChecking decides, and failing that, `strict`."""
    connect_to: str | None = Field(default=None, pattern=r"^.+:[0-9]{1,5}$")
    """A host:port to dial instead, such as a port forward. Names and host keys are unchanged."""
    config: Path | None = None
    """Read instead of ~/.ssh/config and /etc/ssh/ssh_config."""
