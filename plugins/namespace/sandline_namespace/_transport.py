"""The hooks for `namespace:` targets."""

import asyncio
import dataclasses
import json
import posixpath
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from importlib.resources import files
from typing import NamedTuple

import sandline
from sandline import ConnectFailed, InvalidRequest, Process, Sandbox, Unsupported
from sandline.plugin import (
    Capability,
    Connection,
    ConnectRequest,
    PruneRequest,
    ShellRequest,
    hookimpl,
    launch,
    lend_interpreter,
)
from sandline_namespace._failures import explain
from sandline_namespace._options import NamespaceOptions
from sandline_namespace._snapshots import Store

options_model = NamespaceOptions
accepts_via = True
accepts_host = False

_CREATE, _ENTER = (
    files("sandline_namespace").joinpath(name).read_text() for name in ("_create.py", "_enter.py")
)
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PRIVATE_WORKSPACE = "/workspace"
_INSTRUCTION_SIZE, _MAX_INSTRUCTIONS = 8, 4096


class _User(NamedTuple):
    name: str
    uid: int
    home: str


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[NamespaceOptions]) -> AsyncIterator[Connection]:
    target, options = request.target, request.options
    python, is_private = _python(request), options.private_root or bool(options.snapshot)
    user = _User("root", 0, "/root") if is_private else _User("user", 1000, "/home/user")
    environment = [f"PATH={_PATH}", f"HOME={user.home}", f"USER={user.name}", "LANG=C.UTF-8"]

    async with _host(request) as host, AsyncExitStack() as stack:
        store = Store(host, python)
        workspace = await _workspace(host, target.path)
        start = workspace or _PRIVATE_WORKSPACE
        plan = options.model_dump(include={"mount", "network", "root", "snapshot"})
        plan |= {"workspace": workspace, "start": start, "user": user, "path": _PATH}
        plan["private_root"] = is_private
        plan["filter"] = (await _read_filter(host, options.seccomp)).hex()
        if options.snapshot:
            saved = await stack.enter_async_context(store.use(options.snapshot))
            plan["root"], plan["mount"] = saved["root"], [*saved["mount"], *plan["mount"]]
            plan["filter"] = plan["filter"] or saved["filter"]
            if "network" not in options.model_fields_set:
                plan["network"] = saved["network"]
        if plan["root"] and not request.via and options.launcher != "sh":
            lent = await lend_interpreter()
            plan["lent"] = lent and [lent.source, lent.destination]

        async with host.spawn([*python, _CREATE, json.dumps(plan)]) as init:
            address = await _wait_until_ready(init, options)
            enter = [*python, _ENTER, *address, plan["filter"], str(len(environment)), *environment]

            def open_shell(shell: ShellRequest) -> AbstractAsyncContextManager[Process]:
                # The host's own directory may have been removed by now.
                return host.spawn([*enter, *shell.argv], cwd="/", terminal=shell.terminal)

            # No process can outlive the namespace, so keep_background is ignored.
            place = target.model_copy(update={"path": start})
            inside = dataclasses.replace(request, target=place, keep_background=False)
            # No terminals with `via`: the via sandbox's own shell would keep control of them.
            capabilities: set[Capability] = set() if request.via else {"terminal"}
            if not workspace:
                capabilities.add("disposable")
            snapshot = None
            if is_private and not workspace:
                capabilities.add("private_root")
                snapshot = partial(store.save, address, plan, options)
            async with launch(
                inside, open_shell, capabilities=capabilities, snapshot=snapshot
            ) as connection:
                yield connection


@hookimpl
async def sandline_prune(request: PruneRequest[NamespaceOptions]) -> None:
    async with _host(request) as host:
        await Store(host, _python(request)).prune(request)


def _host(request: ConnectRequest[NamespaceOptions]) -> AbstractAsyncContextManager[Sandbox]:
    if request.via:
        return nullcontext(request.via)
    if sys.platform != "linux":
        raise Unsupported("namespace needs Linux; from here, use docker:, or via= a Linux machine")
    return sandline.connect("local")


def _python(request: ConnectRequest[NamespaceOptions]) -> list[str]:
    return ["python3" if request.via else sys.executable, "-I", "-S", "-c"]


async def _workspace(host: Sandbox, path: str | None) -> str | None:
    if path and f"{path}/".startswith("/~/"):
        home = await host.run('printf %s "$HOME"', check=True)
        path = home.stdout.decode(errors="surrogateescape") + path.removeprefix("/~")
    return path and posixpath.normpath("/" + path.lstrip("/"))


async def _read_filter(host: Sandbox, path: str | None) -> bytes:
    """Read the filter once, so that a command cannot weaken it later by editing the file."""
    if path is None:
        return b""
    wrong = InvalidRequest(
        f"the seccomp filter {path!r} is not a compiled BPF program of 1 to {_MAX_INSTRUCTIONS} "
        "instructions; export one with libseccomp's seccomp_export_bpf"
    )
    try:
        program = await host.read_file(path, limit=_INSTRUCTION_SIZE * _MAX_INSTRUCTIONS)
    except sandline.OutputLimitExceeded:
        raise wrong from None
    except sandline.FileError as error:
        raise InvalidRequest(
            f"cannot read the seccomp filter {path!r} ({error.strerror}); correct the path"
        ) from error
    if not program or len(program) % _INSTRUCTION_SIZE:
        raise wrong
    return program


async def _wait_until_ready(init: Process, options: NamespaceOptions) -> tuple[str, str]:
    """Wait for the sandbox to start. Return its first process's pid and its pid namespace's id."""
    description = b""
    try:
        async with asyncio.timeout(options.connect_timeout):
            while (line := await init.stdout.readline()) != b"ready\n":
                if not line:
                    stderr = (await init.stderr.read()).decode(errors="replace")
                    raise explain(stderr, await init.wait(), options)
                description += line
    except TimeoutError:
        raise ConnectFailed("the namespace did not start in time; raise connect_timeout") from None
    info, _ = json.JSONDecoder().raw_decode(description.decode(errors="replace"))
    return str(info["child-pid"]), str(info["pid-namespace"])
