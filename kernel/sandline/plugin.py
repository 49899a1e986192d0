"""Everything that a plugin needs beyond `sandline` itself."""

from sandline._hookspecs import hookimpl
from sandline._launcher.launcher import launch
from sandline._launcher.shell import LauncherOptions, Shell, ShellRequest
from sandline._pipe import Pipe
from sandline._requests import (
    Capability,
    Connection,
    ConnectRequest,
    ForwardRequest,
    RawProcess,
    ReadRequest,
    Sink,
    Source,
    SpawnRequest,
    StatusRequest,
    WaitRequest,
    WriteRequest,
)
from sandline._target import Options, Target
from sandline._tasks import Outcome, cancel, together, uninterrupted
from sandline._values import Value

__all__ = [
    "Capability",
    "ConnectRequest",
    "Connection",
    "ForwardRequest",
    "LauncherOptions",
    "Options",
    "Outcome",
    "Pipe",
    "RawProcess",
    "ReadRequest",
    "Shell",
    "ShellRequest",
    "Sink",
    "Source",
    "SpawnRequest",
    "StatusRequest",
    "Target",
    "Value",
    "WaitRequest",
    "WriteRequest",
    "cancel",
    "hookimpl",
    "launch",
    "together",
    "uninterrupted",
]
