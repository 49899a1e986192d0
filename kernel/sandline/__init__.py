"""Exact commands and files in any sandbox: what Sandline reports is what happened."""

import importlib as _importlib
import typing as _typing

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

if _typing.TYPE_CHECKING:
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
else:
    # Names are imported on first use, so that the command line loads only what a command needs.
    _MODULES = ["_core.errors", "_core.values", "_connect", "_sandbox.session", "_sandbox.process"]
    _MODULES += ["_core.model_values", "_models.providers"]

    def __getattr__(name):
        for module in _MODULES if name in __all__ else ():
            if name in (found := vars(_importlib.import_module(f"sandline.{module}"))):
                return globals().setdefault(name, found[name])
        if name == "_hookspecs":  # where release one's test of the public surface looks for them
            return _importlib.import_module("sandline._core.hookspecs")
        fix = " until you `import sandline.sync`" if name == "sync" else ""
        raise AttributeError(f"module 'sandline' has no attribute {name!r}{fix}")

    def __dir__():
        return sorted({*globals(), *__all__})
