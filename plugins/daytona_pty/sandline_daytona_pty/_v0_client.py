"""Finding, creating and deleting sandboxes in API v0, where a sandbox builds its own image."""

import asyncio
import math
import os
from contextlib import AsyncExitStack, suppress
from typing import cast

import daytona

from sandline import InvalidRequest
from sandline.plugin import cancel, uninterrupted
from sandline_daytona_pty._building import BuildFailed, prepare, reporting
from sandline_daytona_pty._context import Context
from sandline_daytona_pty._options import LABELS, DaytonaOptions
from sandline_daytona_pty._service import HAS_V2, REQUEST_SECONDS, delete_created, new_name
from sandline_daytona_pty._v0 import Sandbox, sdk

_POLL_SECONDS = 0.5
_BUILD_POLL_SECONDS = 1
_BUILDING = ("unknown", "pending_build", "building_snapshot", "pulling_snapshot")
_REFUSALS = (daytona.DaytonaAuthenticationError, daytona.DaytonaRateLimitError)


class Client:
    def __init__(self, stack: AsyncExitStack, root: daytona.AsyncDaytona) -> None:
        self._stack = stack
        self._api = root.v0 if HAS_V2 else cast("daytona.AsyncDaytonaV0Client", root)

    async def get(self, name: str) -> Sandbox:
        return Sandbox(await self._api.get(name, request_timeout=REQUEST_SECONDS))

    async def create(self, options: DaytonaOptions) -> Sandbox:
        memory = options.memory_in("GiB")
        resources = sdk.Resources(cpu=int(options.cpus) if options.cpus else None, memory=memory)
        context = Context.find(options.build, options.dockerfile) if options.build else None
        name, creation = new_name(), None

        def start(image: "sdk.Image | None") -> "asyncio.Task[sdk.AsyncSandbox]":
            return self._start(name, options, image, resources)

        async def build() -> "sdk.Image":
            nonlocal creation
            image = await asyncio.to_thread(_define_image, options, context)
            creation = start(image)
            await self._wait_for_image(name, creation, uploads=context is not None)
            return image

        image = None
        if not options.snapshot:
            # Only the first connection pulls or builds. The others wait, then use the cached image.
            image = await prepare(options, ("v0", context or options.image), build)
        async with asyncio.timeout(options.create_timeout):
            sandbox = await asyncio.shield(creation or start(image))
        remote = Sandbox(sandbox)
        remote.saver = _Saver(self._api, sandbox, options.create_timeout)
        return remote

    def _start(
        self,
        name: str,
        options: DaytonaOptions,
        image: "sdk.Image | None",
        resources: "sdk.Resources",
    ) -> "asyncio.Task[sdk.AsyncSandbox]":
        params = (
            sdk.CreateSandboxFromImageParams(image=image, resources=resources)
            if image
            else sdk.CreateSandboxFromSnapshotParams(snapshot=options.snapshot)
        )
        params.name, params.labels, params.env_vars = name, dict(LABELS), options.env
        params.auto_stop_interval, params.auto_delete_interval = math.ceil(options.expiry / 60), 0
        params.network_block_all = None if options.network else True
        # We enforce the timeouts ourselves. The SDK's timeout abandons the request, so set it to
        # expire only after the deletion has had all its time.
        timeout = options.build_timeout + 2 * options.create_timeout + 3 * REQUEST_SECONDS
        creation = asyncio.create_task(self._api.create(params, timeout=timeout))
        self._stack.push_async_callback(
            lambda: uninterrupted(
                delete_created(name, self._delete(name, creation), options.create_timeout)
            )
        )
        return creation

    async def _wait_for_image(
        self, name: str, creation: "asyncio.Task[sdk.AsyncSandbox]", *, uploads: bool
    ) -> None:
        """Return once the sandbox is past its pull or build, or has failed for another reason."""
        while True:
            await asyncio.wait([creation], timeout=_BUILD_POLL_SECONDS)
            ended = creation.done()
            if ended and not creation.exception():
                return
            try:
                sandbox = await self._api.get(name, request_timeout=REQUEST_SECONDS)
            except daytona.DaytonaError as error:
                # While its context is being uploaded, the sandbox does not exist yet.
                if ended or (isinstance(error, daytona.DaytonaNotFoundError) and not uploads):
                    return
                continue
            state = sandbox.state.value if sandbox.state else None
            if state == "build_failed":
                raise BuildFailed(sandbox.error_reason or "it gave no reason")
            if ended or state not in _BUILDING:
                return

    async def _delete(self, name: str, creation: "asyncio.Task[sdk.AsyncSandbox]") -> None:
        try:
            async with reporting(f"finish creating {name}, so that it can be deleted"):
                while not await self._try_deleting(name, creation):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            await cancel(creation)

    async def _try_deleting(self, name: str, creation: "asyncio.Task[sdk.AsyncSandbox]") -> bool:
        """The SDK gives no id until the sandbox has started, so look for it by name."""
        ended = creation.done()
        if ended and isinstance(creation.exception(), _REFUSALS):
            return True
        started = creation.result() if ended and not creation.exception() else None
        # Daytona answers 409 to a deletion until the sandbox has started or failed.
        with suppress(daytona.DaytonaConflictError, daytona.DaytonaRateLimitError):
            try:
                await (started or await self._api.get(name)).delete()
            except daytona.DaytonaNotFoundError:
                return ended  # otherwise it may yet appear
            return True
        return False


class _Saver:
    def __init__(
        self, api: "daytona.AsyncDaytonaV0Client", sandbox: "sdk.AsyncSandbox", seconds: float
    ) -> None:
        self._snapshots, self._sandbox, self._seconds = api.snapshot, sandbox, seconds
        self._one_at_a_time = asyncio.Lock()

    async def start(self, keep: bool) -> str:
        name = new_name()
        try:
            async with self._one_at_a_time:  # Daytona refuses while the sandbox is being saved
                await self._sandbox.create_snapshot(name, timeout=self._seconds)
        except daytona.DaytonaError:
            with suppress(daytona.DaytonaError, TimeoutError):  # it may exist, even so
                await asyncio.wait_for(self.delete(name), REQUEST_SECONDS)
            raise
        return name

    async def finish(self, name: str) -> dict[str, object]:
        while (snapshot := await self._snapshots.get(name)).state != "active":
            if snapshot.state in ("error", "build_failed"):
                raise daytona.DaytonaError(snapshot.error_reason or "it gave no reason")
            await asyncio.sleep(_POLL_SECONDS)
        return {"api": "v0", "snapshot": name}

    async def delete(self, name: str) -> None:
        await self._snapshots.delete(await self._snapshots.get(name))


def _define_image(options: DaytonaOptions, context: Context | None) -> "sdk.Image":
    try:
        image = _from_context(context) if context else sdk.Image.base(options.image or "")
    except (daytona.DaytonaError, OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot build {options.build!r}: {error}") from error
    # Daytona caches by the Dockerfile's text and the files that it copies, so a unique comment
    # forces a rebuild.
    return image.dockerfile_commands(["", f"# {new_name()}"]) if options.rebuild else image


def _from_context(context: Context) -> "sdk.Image":
    """Without `strict_context`, a COPY could upload any file on this machine."""
    if context.dockerfile.parent == context.root:
        return sdk.Image.from_dockerfile(context.dockerfile, strict_context=True)
    if context.ignore_file.parent != context.root:
        raise InvalidRequest(
            f"API v0 would not read {context.ignore_file.name!r}, and would upload the files "
            "that it excludes; move its rules to .dockerignore in the build directory"
        )
    text, root = context.dockerfile.read_text(), os.path.join(context.root, "")
    return sdk.Image().dockerfile_commands([text], root, strict_context=True)
