"""Exact commands and files in any sandbox: what Sandline reports is what happened."""

import typing as _typing

from sandline._connect import connect
from sandline._errors import (
    CommandFailed,
    CommandTimeout,
    ConnectFailed,
    ConnectionLost,
    FileError,
    IntegrityError,
    InvalidRequest,
    OutputLimitExceeded,
    PluginError,
    SandboxClosed,
    SandlineError,
    StdinClosed,
    StreamConsumed,
    Unsupported,
)
from sandline._process import Process
from sandline._sandbox import Sandbox
from sandline._steps.client import ModelClient
from sandline._steps.entry import normalize_step, open_model
from sandline._steps.values import (
    AgentStep,
    Message,
    StopReason,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from sandline._streams import Reader, Writer
from sandline._values import CommandResult, Receipt, Transfer

__version__ = "0.1.0"

__all__ = [
    "AgentStep",
    "CommandFailed",
    "CommandResult",
    "CommandTimeout",
    "ConnectFailed",
    "ConnectionLost",
    "FileError",
    "IntegrityError",
    "InvalidRequest",
    "Message",
    "ModelClient",
    "OutputLimitExceeded",
    "PluginError",
    "Process",
    "Reader",
    "Receipt",
    "Sandbox",
    "SandboxClosed",
    "SandlineError",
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
