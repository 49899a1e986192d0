"""The hooks: everything that a plugin can supply or replace.

A call reaches one implementation, the plugin's if it has one and otherwise the kernel's default.
So implementations are plain `async def` and never decline.
"""

# mypy: disable-error-code="empty-body"

from contextlib import AbstractAsyncContextManager
from typing import Any

import pluggy

from sandline._core.model_requests import Model, ModelRequest, NormalizeRequest
from sandline._core.model_values import AgentStep
from sandline._core.requests import (
    Connection,
    CopyRequest,
    EndRequest,
    ForwardRequest,
    RawProcess,
    ReadRequest,
    SpawnRequest,
    StatusRequest,
    WaitRequest,
    WriteRequest,
)
from sandline._core.values import Receipt, Transfer

hookimpl = pluggy.HookimplMarker("sandline")
_hookspec = pluggy.HookspecMarker("sandline")(firstresult=True)


@_hookspec
def sandline_connect(request: Any) -> AbstractAsyncContextManager[Connection]:
    """Open the target. The connection that this yields implements the hooks below."""


@_hookspec
async def sandline_spawn(request: SpawnRequest) -> RawProcess:
    """Start a command. If cancelled, leave nothing running."""


@_hookspec
async def sandline_wait_status(request: StatusRequest) -> int:
    """Return the true exit status, consuming no output. Called once for each process."""


@_hookspec
async def sandline_wait(request: WaitRequest) -> int:
    """Discard unread output, then return the status. The default builds on the status hook."""


@_hookspec
async def sandline_end_processes(request: EndRequest) -> None:
    """End all that commands started, and stay usable. The default raises `Unsupported`."""


@_hookspec
async def sandline_forward_stream(request: ForwardRequest) -> int:
    """Move a stream to a sink, with backpressure, to its end. Return the bytes moved."""


@_hookspec
async def sandline_write_file(request: WriteRequest) -> Receipt:
    """Write a file whole or not at all, and verify it. The default builds on spawn."""


@_hookspec
async def sandline_read_file(request: ReadRequest) -> int:
    """Send a file to a sink, verify it, and return its mode. The default builds on spawn."""


@_hookspec
async def _sandline_upload(request: CopyRequest) -> Transfer:
    """Copy a local file or directory into the sandbox. Private: only built-in plugins have it."""


@_hookspec
async def _sandline_download(request: CopyRequest) -> Transfer:
    """Copy a file or directory out of the sandbox. Private, like `_sandline_upload`."""


@_hookspec
async def sandline_prune(request: Any) -> None:
    """Remove what this transport made for clients that are gone. Optional, and on the module."""


@_hookspec
def sandline_model(request: ModelRequest[Any]) -> AbstractAsyncContextManager[Model]:
    """Open a provider's model. Raise `InvalidRequest` if it lacks a key or the like."""


@_hookspec
def sandline_normalize_step(request: NormalizeRequest) -> AgentStep:
    """Translate a provider's raw reply. Pure and synchronous: no key, no network."""
