"""Exact commands and files in any sandbox: what Sandline reports is what happened."""

import typing as _typing

from sandline._connect import connect
from sandline._core.errors import (
    CommandFailed,
    CommandTimeout,
    ConnectFailed,
    ConnectionLost,
    FileError,
    IntegrityError,
    InvalidRequest,
    OutputDropped,
    OutputLimitExceeded,
    PluginError,
    SandboxClosed,
    SandlineError,
    SessionClosed,
    StdinClosed,
    StreamConsumed,
    Unsupported,
)
from sandline._core.model_values import (
    AgentStep,
    Image,
    Message,
    StopReason,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from sandline._core.values import CommandResult, FileInfo, Job, Receipt, Transfer
from sandline._models.client import ModelClient
from sandline._models.providers import normalize_step, open_model
from sandline._sandbox.process import Process
from sandline._sandbox.sandbox import Sandbox
from sandline._sandbox.session import Session
from sandline._sandbox.streams import Reader, Writer

__version__ = "0.2.0"

__all__ = [
    "AgentStep",
    "CommandFailed",
    "CommandResult",
    "CommandTimeout",
    "ConnectFailed",
    "ConnectionLost",
    "FileError",
    "FileInfo",
    "Image",
    "IntegrityError",
    "InvalidRequest",
    "Job",
    "Message",
    "ModelClient",
    "OutputDropped",
    "OutputLimitExceeded",
    "PluginError",
    "Process",
    "Reader",
    "Receipt",
    "Sandbox",
    "SandboxClosed",
    "SandlineError",
    "Session",
    "SessionClosed",
    "StdinClosed",
    "StopReason",
    "StreamConsumed",
    "SystemMessage",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Transfer",
    "Unsupported",
    "Usage",
    "UserMessage",
    "Writer",
    "__version__",
    "connect",
    "normalize_step",
    "open_model",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        fix = " until you `import sandline.sync`" if name == "sync" else ""
        raise AttributeError(f"module 'sandline' has no attribute {name!r}{fix}")
