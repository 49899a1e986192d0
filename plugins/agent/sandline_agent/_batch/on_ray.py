"""Runs tasks on Ray. A remote call carries the task's files to a node and returns its trace."""

import asyncio
import functools
import io
import logging
import os
import socket
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from sandline import ConnectFailed, InvalidRequest, PluginError, SandlineError
from sandline_agent._batch.settings import Settings
from sandline_agent._batch.tasks import Task
from sandline_agent._batch.worker import (
    CONFIGURATION_ERRORS,
    Outcome,
    Worker,
    open_worker,
    trace_failure,
)

_T = TypeVar("_T")

# A task mostly waits for its model. Ray retries one only when its process or its node dies.
_REMOTE_OPTIONS = {"num_cpus": 0.25, "max_retries": 3, "scheduling_strategy": "SPREAD"}
_CONNECT_SECONDS = 30
_CLEANUP_SECONDS = 60


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to Ray. An empty address means RAY_ADDRESS or, without it, a new local instance."""
    address = address or os.getenv("RAY_ADDRESS") or "local"
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # despite its name, this keeps Ray to loopback on Linux too
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise PluginError("--ray needs Ray; install sandline-agent with the [ray] extra") from None
    try:
        if address not in ("local", "auto") and "://" not in address:
            _check_reachable(address)
        own = {"include_dashboard": False} if address == "local" else {}
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConnectFailed(f"cannot use Ray at {address} ({error}); check `ray status`") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail quickly if nothing listens at `address`. Ray would keep retrying for many minutes."""
    parts = urlsplit(f"//{address}")
    if not parts.hostname or not parts.port:
        raise ValueError("the address must be HOST:PORT, auto or a ray:// URL")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


@asynccontextmanager
async def open_ray_worker(settings: Settings) -> AsyncIterator["_RayWorker"]:
    yield _RayWorker(settings, *await _translate_errors(_call(settings, _identify)))


@dataclass(frozen=True)
class _RayWorker:
    settings: Settings
    model: str
    endpoint: str | None

    async def probe(self, task: Task) -> None:
        archive = await asyncio.to_thread(_pack, task.sources)
        await _translate_errors(_call(self.settings, _probe, task, archive))

    async def attempt(self, task: Task, trace: Path) -> Outcome:
        from ray.exceptions import RayError

        began = time.monotonic()
        archive = await asyncio.to_thread(_pack, task.sources)
        try:
            outcome, records = await _call(self.settings, _attempt, task, archive, self.endpoint)
        except (RayError, SandlineError) as error:
            why = _last_line(error)
            trace_failure(trace, task, self.model, why)
            return {"status": "worker_error", "error": why, "seconds": time.monotonic() - began}
        trace.write_bytes(records)
        return outcome


async def _call(settings: Settings, job: Callable[..., Awaitable[_T]], *arguments: object) -> _T:
    """Await `job(worker, *arguments)` on some node."""
    import ray

    reference = _remote().remote(settings, job, *arguments)
    pending = asyncio.wrap_future(reference.future())
    try:
        result: _T | SandlineError = await asyncio.shield(pending)
    except asyncio.CancelledError:
        ray.cancel(reference)
        # Disconnecting kills the job, so first give it time to close its sandbox.
        await asyncio.wait([pending], timeout=_CLEANUP_SECONDS)
        if not pending.cancel() and not pending.cancelled():
            pending.exception()
        raise
    if isinstance(result, SandlineError):
        raise result
    return result


@functools.cache
def _remote() -> Any:
    import ray

    return ray.remote(**_REMOTE_OPTIONS)(_on_a_node)


async def _translate_errors(call: Awaitable[_T]) -> _T:
    from ray.exceptions import RayError

    try:
        return await call
    except RayError as error:
        raise SandlineError(
            f"a Ray worker failed ({_last_line(error)}); each node needs Sandline and its plugins"
        ) from None
    except SandlineError as error:
        kind = InvalidRequest if isinstance(error, CONFIGURATION_ERRORS) else SandlineError
        raise kind(f"on a Ray worker: {error}") from None


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _pack(sources: list[str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for number, source in enumerate(dict.fromkeys(sources)):
            archive.add(source, str(number))
    return buffer.getvalue()


# The rest runs on the nodes.


def _on_a_node(settings: Settings, job: Callable[..., Awaitable[object]], *arguments: Any) -> Any:
    async def main() -> object:
        async with open_worker(settings) as worker:
            return await job(worker, *arguments)

    try:
        return asyncio.run(main())
    except SandlineError as error:
        return error  # returned, because Ray would wrap a raised error in a traceback


async def _identify(worker: Worker) -> tuple[str, str | None]:
    return worker.model, worker.endpoint


async def _probe(worker: Worker, task: Task, packed: bytes) -> None:
    with _unpacked(task, packed) as (task, _):
        await worker.probe(task)


async def _attempt(
    worker: Worker, task: Task, packed: bytes, endpoint: str | None
) -> tuple[Outcome, bytes]:
    if worker.endpoint != endpoint:
        raise SandlineError("the nodes' environments set different model endpoints; pass base_url=")
    with _unpacked(task, packed) as (task, scratch):
        trace = Path(scratch, "trace.jsonl")
        return await worker.attempt(task, trace), trace.read_bytes()


@contextmanager
def _unpacked(task: Task, packed: bytes) -> Iterator[tuple[Task, str]]:
    """The task with its sources on this node, and the temporary directory that holds them."""
    with tempfile.TemporaryDirectory(prefix="sandline-") as scratch:
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extraction_filter = lambda member, _: member  # trusted archive: keep its links
            archive.extractall(scratch)
        moved = {s: f"{scratch}/{number}" for number, s in enumerate(dict.fromkeys(task.sources))}
        yield task.with_sources(moved), scratch
