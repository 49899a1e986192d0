"""The options of `namespace:` targets. Paths in them refer to the host."""

from typing import Literal, Self

from pydantic import model_validator

from sandline.plugin import LauncherOptions, Mount, PathText, Repeated


class NamespaceOptions(LauncherOptions):
    mount: Repeated[Mount] = ()
    network: bool = False
    """Share the host's network, its loopback included."""
    root: PathText | None = None
    """A directory to show as `/`, instead of the host's system directories. It is never changed."""
    private_root: bool = False
    """Commands are root, and may write to a `/` that is discarded with the sandbox."""
    sudo: Literal[False] = False
    """There is only one user inside."""
    seccomp: PathText | None = None
    """A compiled BPF program, which every process inside runs under."""
    snapshot: PathText | None = None
    """Start from the files and settings that `Sandbox.snapshot` saved in this directory."""

    @model_validator(mode="after")
    def _one_root(self) -> Self:
        if self.root and self.snapshot:
            raise ValueError("a snapshot has its own root; leave the option root out")
        return self
