"""The connect hook for `daytona://ID` and `daytona:?image=NAME` targets."""

import asyncio
import importlib
import inspect
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from types import ModuleType
from typing import cast

import daytona

from sandline import InvalidRequest, PluginError
from sandline.plugin import (
    Capability,
    Connection,
    ConnectRequest,
    Shell,
    ShellRequest,
    Target,
    cancel,
    hookimpl,
    launch,
    uninterrupted,
)
from sandline_daytona_pty import _snapshots
from sandline_daytona_pty._options import DaytonaOptions
from sandline_daytona_pty._service import (
    HAS_V2,
    REQUEST_SECONDS,
    NotDeleted,
    Remote,
    checking_limits,
    connecting,
    describe,
    logger,
    remove_leftover_terminals,
)
from sandline_daytona_pty._shell import shell_on

options_model = DaytonaOptions

# The size of the SDK's connection pool. In v0 each terminal holds one connection, and every request
# hangs once the pool is full.
_CONNECTIONS = 2048
_RETRY_SECONDS = 5
_STOPPED = ("stopped", "archived", "destroying", "destroyed")


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[DaytonaOptions]) -> AsyncIterator[Connection]:
    options = request.options
    _check_target(request.target, options)

    @asynccontextmanager
    async def open_shell(shell: ShellRequest) -> AsyncIterator[Shell]:
        async with AsyncExitStack() as stack:
            with connecting("open a terminal in the sandbox"):
                terminal = await stack.enter_async_context(remote.open_terminal())
            yield await stack.enter_async_context(
                shell_on(terminal, shell, options, is_remote=True)
            )

    async def has_stopped() -> bool:
        try:
            async with asyncio.timeout(options.keepalive):
                return await remote.state() in _STOPPED
        except (daytona.DaytonaError, TimeoutError) as error:
            return isinstance(error, daytona.DaytonaNotFoundError)

    stack = AsyncExitStack()
    try:
        remote = await _get_or_create(stack, request.target.host, options)
        remote.require_running()
        stack.push_async_callback(remove_leftover_terminals, remote)
        stack.push_async_callback(cancel, asyncio.create_task(_keep_awake(remote)))
        capabilities: set[Capability] = {"link", "private_root"}
        if options.source:
            capabilities.add("disposable")
        snapshot = partial(_snapshots.take, remote.saver, request) if remote.saver else None
        async with launch(
            request,
            open_shell,
            capabilities=capabilities,
            has_stopped=has_stopped,
            snapshot=snapshot,
        ) as connection:
            yield connection
    except BaseException:
        try:
            await uninterrupted(stack.aclose())
        except NotDeleted as error:  # must not replace the caller's own exception
            logger.warning("%s", error)
        raise
    await uninterrupted(stack.aclose())


def _check_target(target: Target, options: DaytonaOptions) -> None:
    if target.user or target.password or target.port:
        raise InvalidRequest("a daytona target has no user, password or port; write daytona://ID")
    has_source = options.source or options.sandbox is not None
    if bool(target.host) == bool(has_source):
        raise InvalidRequest(
            "a daytona target must name one sandbox: write daytona://ID for one that exists, "
            "or daytona:?image=NAME for a new one"
        )


async def _get_or_create(
    stack: AsyncExitStack, name: str | None, options: DaytonaOptions
) -> Remote:
    if options.sandbox is not None:
        adapter = await _adapter(_api_version(options.sandbox))
        return cast(Remote, adapter.Sandbox(options.sandbox))

    api = options.api or ("v2" if HAS_V2 else "v0")
    adapter = await _adapter(api)
    _check_endpoint(api)
    wanted = f"create a sandbox from {options.source!r}"
    with connecting(f"reach the sandbox {name!r}" if name else wanted):
        key = options.api_key.get_secret_value().strip() if options.api_key else None
        config = daytona.DaytonaConfig(api_key=key, connection_pool_maxsize=_CONNECTIONS)
        root = daytona.AsyncDaytona(config)
        stack.push_async_callback(root.close)
        client = adapter.Client(stack, root)
        if name:
            async with asyncio.timeout(options.connect_timeout):
                return cast(Remote, await client.get(name))
        with checking_limits() if options.cpus or options.memory else nullcontext():
            return cast(Remote, await client.create(options))


async def _adapter(api: str) -> ModuleType:
    if api == "v2" and not HAS_V2:
        raise PluginError("api=v2 needs SDK 2: pip install --upgrade daytona, or use api=v0")
    return await asyncio.to_thread(importlib.import_module, f"sandline_daytona_pty._{api}_client")


def _api_version(sandbox: object) -> str:
    if not inspect.iscoroutinefunction(getattr(sandbox, "refresh_data", None)):
        raise InvalidRequest(
            "the sandbox option takes an AsyncSandbox from AsyncDaytona; for any other, write "
            "daytona://ID"
        )
    return "v2" if hasattr(type(sandbox), "reset_idle_timer") else "v0"


def _check_endpoint(api: str) -> None:
    """Refuse to connect if only DAYTONA_API_URL names the server.

    SDK 2 ignores that variable, and would send a private server's API key to Daytona's cloud.
    """
    variable, old = f"DAYTONA_{api.upper()}_API_URL", os.environ.get("DAYTONA_API_URL", "").strip()
    if HAS_V2 and old.rstrip("/") not in ("", daytona.V0_API_URL) and not os.environ.get(variable):
        raise InvalidRequest(
            f"DAYTONA_API_URL is set, but SDK 2 would ignore it and use Daytona's cloud; set "
            f"{variable}, or install 'daytona<1'"
        )


async def _keep_awake(remote: Remote) -> None:
    failing = False
    while True:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):  # wait_for can lose a cancellation
                delay = await remote.keep_awake()
            failing = False
        except (daytona.DaytonaError, TimeoutError) as error:
            if not failing:
                logger.warning("could not keep the Daytona sandbox awake: %s", describe(error))
            delay, failing = _RETRY_SECONDS, True
        await asyncio.sleep(delay)
