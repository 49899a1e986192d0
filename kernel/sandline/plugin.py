"""Everything that a plugin needs beyond `sandline` itself."""

from sandline._hookspecs import hookimpl
from sandline._launcher.launcher import launch
from sandline._launcher.shell import LauncherOptions, Shell, ShellRequest
from sandline._option_types import MemorySize, Mount, PathText, Repeated, Variables
from sandline._pipe import Pipe
from sandline._requests import (
    Capability,
    Connection,
    ConnectRequest,
    EndRequest,
    ForwardRequest,
    PruneRequest,
    RawProcess,
    ReadRequest,
    Sink,
    Source,
    SpawnRequest,
    StatusRequest,
    WaitRequest,
    WriteRequest,
)
from sandline._steps.draft import CallDraft, StepDraft
from sandline._steps.lenient import as_count, as_list, as_object, as_text
from sandline._steps.provider import (
    Model,
    ModelOptions,
    ModelRequest,
    NormalizeRequest,
    RequestFailed,
    Sample,
    Samples,
)
from sandline._steps.reply import RawReply
from sandline._steps.secrets import Secrets
from sandline._target import Options, Target
from sandline._tasks import Outcome, cancel, together, uninterrupted
from sandline._values import Value

__all__ = [
    "CallDraft",
    "Capability",
    "ConnectRequest",
    "Connection",
    "EndRequest",
    "ForwardRequest",
    "LauncherOptions",
    "MemorySize",
    "Model",
    "ModelOptions",
    "ModelRequest",
    "Mount",
    "NormalizeRequest",
    "Options",
    "Outcome",
    "PathText",
    "Pipe",
    "PruneRequest",
    "RawProcess",
    "RawReply",
    "ReadRequest",
    "Repeated",
    "RequestFailed",
    "Sample",
    "Samples",
    "Secrets",
    "Shell",
    "ShellRequest",
    "Sink",
    "Source",
    "SpawnRequest",
    "StatusRequest",
    "StepDraft",
    "Target",
    "Value",
    "Variables",
    "WaitRequest",
    "WriteRequest",
    "as_count",
    "as_list",
    "as_object",
    "as_text",
    "cancel",
    "hookimpl",
    "launch",
    "together",
    "uninterrupted",
]
