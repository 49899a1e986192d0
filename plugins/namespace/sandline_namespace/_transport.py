"""The connect hook for `namespace:` targets."""

import asyncio
import dataclasses
import json
import posixpath
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.resources import files
from typing import NamedTuple

import sandline
from sandline import ConnectFailed, InvalidRequest, Process, Sandbox
from sandline.plugin import (
    Capability,
    Connection,
    ConnectRequest,
    ShellRequest,
    hookimpl,
    launch,
    lend_interpreter,
)
from sandline_namespace._failures import explain
from sandline_namespace._options import NamespaceOptions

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
    python = ["python3" if request.via else sys.executable, "-I", "-S", "-c"]
    user = _User("root", 0, "/root") if options.private_root else _User("user", 1000, "/home/user")
    environment = [f"PATH={_PATH}", f"HOME={user.home}", f"USER={user.name}", "LANG=C.UTF-8"]

    async with nullcontext(request.via) if request.via else sandline.connect("local") as host:
        workspace = await _workspace(host, target.path)
        start = workspace or _PRIVATE_WORKSPACE
        program = (await _read_filter(host, options.seccomp)).hex()
        plan = options.model_dump(include={"mount", "network", "root", "private_root"})
        plan |= {"workspace": workspace, "start": start, "user": user, "path": _PATH}
        if options.root and not request.via and options.launcher != "sh":
            lent = await lend_interpreter()
            plan["lent"] = lent and [lent.source, lent.destination]

        async with host.spawn([*python, _CREATE, json.dumps(plan | {"filter": program})]) as init:
            address = await _wait_until_ready(init, options)
            enter = [*python, _ENTER, *address, program, str(len(environment)), *environment]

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
            if options.private_root and not workspace:
                capabilities.add("private_root")
            async with launch(inside, open_shell, capabilities=capabilities) as connection:
                yield connection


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
