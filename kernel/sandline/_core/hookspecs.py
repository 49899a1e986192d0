"""The hooks: everything that a plugin can supply or replace.

Each call reaches exactly one implementation: the plugin's if it has one, or else a built-in
default. An implementation cannot pass a call on by returning None, because pluggy does not await.

`ConnectRequest` and `PruneRequest` hold a `Sandbox`, so they are defined in that layer and appear
here as `Any`.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import pluggy

from sandline._core.requests import (
    Connection,
    CopyRequest,
    EndRequest,
    FileOperation,
    ForwardRequest,
    JobRequest,
    ListdirRequest,
    ListJobsRequest,
    PortRequest,
    RawProcess,
    ReadPartRequest,
    ReadRequest,
    SnapshotRequest,
    SpawnRequest,
    StartJobRequest,
    StatRequest,
    StatusRequest,
    WaitRequest,
    WriteRequest,
)
from sandline._core.values import FileInfo, Job, Receipt, Transfer

if TYPE_CHECKING:  # a program that uses only sandboxes need not import these
    from sandline._core.model_requests import Model, ModelRequest, NormalizeRequest
    from sandline._core.model_values import AgentStep

hookimpl = pluggy.HookimplMarker("sandline")
_hookspec = pluggy.HookspecMarker("sandline")(firstresult=True)


@_hookspec
def sandline_connect(request: Any) -> AbstractAsyncContextManager[Connection]:
    """Open the target of a `ConnectRequest`. The connection implements the hooks below."""


@_hookspec
async def sandline_spawn(request: SpawnRequest) -> RawProcess:
    """Start a command. If cancelled, leave nothing running."""


@_hookspec
async def sandline_wait_status(request: StatusRequest) -> int:
    """Return the exit status without reading any output. Called once for each process."""


@_hookspec
async def sandline_wait(request: WaitRequest) -> int:
    """Discard unread output, then return the status. The default uses `sandline_wait_status`."""


@_hookspec
async def sandline_end_processes(request: EndRequest) -> None:
    """Kill every process that commands started, and stay open. The default raises `Unsupported`."""


@_hookspec
async def sandline_forward_stream(request: ForwardRequest) -> int:
    """Copy a stream to a sink until it ends, with backpressure. Return the bytes copied."""


@_hookspec
async def sandline_write_file(request: WriteRequest) -> Receipt:
    """Write a file whole or not at all, and verify it. The default builds on spawn."""


@_hookspec
async def sandline_read_file(request: ReadRequest) -> int:
    """Send a file to a sink, verify it, and return its mode. The default builds on spawn."""


@_hookspec
async def _sandline_read_part(request: ReadPartRequest) -> None:
    """Read part of a file. This is separate, or a plugin's own hook would ignore the offset."""


@_hookspec
async def sandline_stat(request: StatRequest) -> FileInfo:
    """Describe one path. The default builds on spawn."""


@_hookspec
async def sandline_listdir(request: ListdirRequest) -> list[FileInfo]:
    """Describe a directory's entries in any order, following no link. The default uses spawn."""


@_hookspec
def sandline_forward_local(request: PortRequest) -> AbstractAsyncContextManager[int]:
    """Listen on the client, and yield the port. The capability `ports` needs both such hooks."""


@_hookspec
def sandline_forward_remote(request: PortRequest) -> AbstractAsyncContextManager[int]:
    """Listen in the sandbox, and yield the port."""


@_hookspec
async def sandline_start_job(request: StartJobRequest) -> Job:
    """Start a command that outlives the client. The capability `jobs` needs all four job hooks."""


@_hookspec
async def sandline_list_jobs(request: ListJobsRequest) -> list[Job]:
    """Return the account's jobs, oldest first."""


@_hookspec
async def sandline_attach_job(request: JobRequest) -> RawProcess:
    """Replay and follow a job. `aclose` leaves it running. A gap raises `OutputDropped`."""


@_hookspec
async def sandline_remove_job(request: JobRequest) -> None:
    """Kill a job's processes, and forget its output and status."""


@_hookspec
def sandline_snapshot(request: SnapshotRequest) -> AbstractAsyncContextManager[str]:
    """Save the sandbox's files, and yield a target that makes a new copy for each connection."""


@_hookspec
async def _sandline_upload(request: CopyRequest) -> Transfer:
    """Copy a local file or directory into the sandbox. Private: only built-in plugins have it."""


@_hookspec
async def _sandline_download(request: CopyRequest) -> Transfer:
    """Copy a file or directory out of the sandbox. Private, like `_sandline_upload`."""


@_hookspec
async def _sandline_file_operation(request: FileOperation) -> list[str] | None:
    """Do a file script's work without a process, and return its report. With None, the script runs.

    Private, like `_sandline_upload`.
    """


@_hookspec
async def sandline_prune(request: Any) -> None:
    """Remove what dead clients left, as a `PruneRequest` asks. Optional; goes on the module."""


@_hookspec
def sandline_model(request: ModelRequest[Any]) -> AbstractAsyncContextManager[Model]:
    """Open a provider's model. Raise `InvalidRequest` if a key or another setting is missing."""


@_hookspec
def sandline_normalize_step(request: NormalizeRequest) -> AgentStep:
    """Translate a provider's raw reply. Pure and synchronous: no key, no network."""
