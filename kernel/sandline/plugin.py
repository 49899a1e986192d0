"""Everything that a plugin needs beyond `sandline` itself."""

from sandline._builtin.launchers.launch import launch
from sandline._builtin.launchers.polled.launch import launch_polled
from sandline._builtin.launchers.python.lending import lend_interpreter
from sandline._builtin.launchers.shell import LauncherOptions, Shell, ShellRequest
from sandline._builtin.local_shell import open_local_shell
from sandline._connect import open_local_host
from sandline._core.config_files import read_config_file
from sandline._core.errors import file_error
from sandline._core.hookspecs import hookimpl
from sandline._core.model_requests import (
    Model,
    ModelOptions,
    ModelRequest,
    NormalizeRequest,
    RequestFailed,
    Sample,
    Samples,
)
from sandline._core.option_types import (
    CommandLine,
    MemorySize,
    Mount,
    PathText,
    Repeated,
    Variables,
)
from sandline._core.pipe import Pipe
from sandline._core.requests import (
    Capability,
    Connection,
    EndRequest,
    ForwardRequest,
    JobRequest,
    ListdirRequest,
    ListJobsRequest,
    PortRequest,
    RawProcess,
    ReadRequest,
    Sink,
    SnapshotRequest,
    Source,
    SpawnRequest,
    StartJobRequest,
    StatRequest,
    StatusRequest,
    WaitRequest,
    WriteRequest,
)
from sandline._core.target import Options, Target
from sandline._core.tasks import Outcome, cancel, cancel_once, together, uninterrupted
from sandline._core.values import Value
from sandline._models.draft import CallDraft, StepDraft
from sandline._models.growing_text import GrowingText
from sandline._models.json_fields import as_count, as_list, as_object, as_text
from sandline._models.reply import RawReply
from sandline._models.secrets import Secrets
from sandline._sandbox.transports import ConnectRequest, PruneRequest

__all__ = [
    "CallDraft",
    "Capability",
    "CommandLine",
    "ConnectRequest",
    "Connection",
    "EndRequest",
    "ForwardRequest",
    "GrowingText",
    "JobRequest",
    "LauncherOptions",
    "ListJobsRequest",
    "ListdirRequest",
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
    "PortRequest",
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
    "SnapshotRequest",
    "Source",
    "SpawnRequest",
    "StartJobRequest",
    "StatRequest",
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
    "cancel_once",
    "file_error",
    "hookimpl",
    "launch",
    "launch_polled",
    "lend_interpreter",
    "open_local_host",
    "open_local_shell",
    "read_config_file",
    "together",
    "uninterrupted",
]
