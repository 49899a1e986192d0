"""Finding, creating and deleting sandboxes in API v2."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import daytona
from daytona.v2 import errors
from daytona.v2.sandbox import AsyncSandbox
from daytona.v2.services import AsyncImagesService
from daytona.v2.types import LifecyclePolicyOptions, Resources

from sandline import InvalidRequest
from sandline_daytona_pty._context import Context
from sandline_daytona_pty._options import LABELS, DaytonaOptions
from sandline_daytona_pty._service import delete_created, new_name
from sandline_daytona_pty._terminal import acquire
from sandline_daytona_pty._v2 import Sandbox
from sandline_daytona_pty._v2_images import register

_LONGEST_PAUSE = 10

_Create = Callable[..., Awaitable[AsyncSandbox]]


class Client:
    def __init__(self, stack: AsyncExitStack, root: daytona.AsyncDaytona) -> None:
        self._stack = stack
        self._api = root.v2

    async def get(self, name: str) -> Sandbox:
        return Sandbox(await self._api.get(name))

    async def create(self, options: DaytonaOptions) -> Sandbox:
        if options.snapshot:
            if options.env or not options.network:
                raise InvalidRequest(
                    "in API v2 a snapshot keeps its own env and network; use image or build"
                )
            restore = partial(self._api.create_from_snapshot, options.snapshot)
            return await self._start(restore, options)

        create = partial(self._api.create, env=options.env, resources=_resources(options))
        if not options.network:
            create = partial(create, network_policy={"block_all": True})
        source: Context | str
        if options.build:
            source = Context.find(options.build, options.dockerfile)
        else:
            source = options.image or ""
            try:
                # Try it as a registered image first: the name alone does not show whether it is
                # one.
                return await self._start(partial(create, source), options)
            except errors.ImageNotFoundError:
                if source.startswith("img_"):
                    raise
        image = await register(self._api.images, options, source)
        return await self._start(partial(create, image), options)

    async def _start(self, create: _Create, options: DaytonaOptions) -> Sandbox:
        # The first deletion deadline includes the time that the sandbox may take to start.
        seconds = options.expiry + int(options.create_timeout)
        policy = LifecyclePolicyOptions(timeout_seconds=seconds, on_timeout="delete")
        # Do not let the SDK wait for the start, or a cancellation would lose the sandbox's id. That
        # also turns off the SDK's retries, so this class retries instead.
        request = partial(
            create,
            labels=LABELS,
            lifecycle_policy=policy,
            idempotency_key=new_name(),
            wait_seconds=0,
        )
        async with asyncio.timeout(options.create_timeout) as deadline:
            sandbox = await self._request_until_accepted(request, deadline.when() or 0)
            if sandbox.state != "started":
                await sandbox.wait(timeout=options.create_timeout)
        remote = Sandbox(sandbox, expiry=options.expiry)
        if not options.snapshot:  # which has its own network and limits, unknown to us
            remote.saver = _Saver(self._api.images, sandbox, options)
        return remote

    async def _request_until_accepted(self, create: _Create, deadline: float) -> AsyncSandbox:
        backoff = 1
        while True:
            try:
                return await acquire(
                    self._stack, self._request(create), lambda s: self._delete(s.id)
                )
            except errors.DaytonaError as error:
                pause = error.retry_after_seconds or backoff
                is_busy = error.status_code in (429, 503) and error.code != "LIMIT_EXCEEDED"
                if not is_busy or asyncio.get_running_loop().time() + pause >= deadline:
                    raise
            await asyncio.sleep(pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE)

    async def _request(self, create: _Create) -> AsyncSandbox:
        """Request the sandbox, and return as soon as it has an id."""
        try:
            try:
                return await create()
            except (errors.SandboxCreateConnectionError, errors.SandboxCreateRequestTimeoutError):
                # If only the response was lost, the idempotency key returns the same sandbox.
                return await create()
        except errors.SandboxTerminalStateError as error:
            await self._delete(error.sandbox_id)
            raise

    async def _delete(self, name: str) -> None:
        await delete_created(name, self._api.delete(name))


@dataclass
class _Saver:
    """Captures an image, because a snapshot in this API would hold the processes too."""

    images: AsyncImagesService
    sandbox: AsyncSandbox
    options: DaytonaOptions

    async def start(self, keep: bool) -> str:
        # An image without a name expires by itself, in case the client crashes.
        return (await self.sandbox.capture_image(name=new_name() if keep else None)).id

    async def finish(self, name: str) -> dict[str, object]:
        image = await self.images.get(name, wait="ready", timeout=self.options.create_timeout + 1)
        if image.status != "ready":
            raise daytona.DaytonaError(image.error or "it gave no reason")
        limits = self.options.model_dump(include={"cpus", "memory"}, exclude_none=True)
        return {"api": "v2", "image": name} | limits

    async def delete(self, name: str) -> None:
        await self.images.delete(name)


def _resources(options: DaytonaOptions) -> Resources:
    """Reserve as much as the limit, since the default reservation could be above it."""
    cores = options.cpus / 2 if options.cpus else None  # one core is two vCPUs
    memory = options.memory_in("MiB")
    return Resources(cpu=cores, cpu_max=cores, memory_mib=memory, memory_max_mib=memory)
