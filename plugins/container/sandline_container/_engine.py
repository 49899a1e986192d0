"""Runs a container engine's command on its host, which is this machine or the `via` sandbox."""

import re
import shlex
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, TypeAdapter, ValidationError

import sandline
from sandline import (
    CommandResult,
    ConnectFailed,
    FileError,
    InvalidRequest,
    Sandbox,
    SandlineError,
)
from sandline.plugin import (
    Capability,
    Connection,
    ConnectRequest,
    LauncherOptions,
    Shell,
    ShellRequest,
    SnapshotRequest,
    launch,
    open_local_host,
)
from sandline_container._inspection import Container
from sandline_container._options import EngineOptions, refuse_making_options
from sandline_container._resizing import keeping_early_resizes

_Model = TypeVar("_Model", bound=BaseModel)

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_NOT_FOUND = 127
# Both engines detach on Ctrl-P Ctrl-Q, and Podman does so even without a terminal. Docker cannot
# turn detaching off, so on its terminals we set the detach keys to a sequence that nobody types.
_UNTYPED_KEYS = "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-^,ctrl-],ctrl-_,ctrl-@"
# An engine sets the terminal's size only after starting the command, so this wrapper sets it first.
_SIZED = ("sh", "-c", 'stty cols "$0" rows "$1"; shift; exec "$@"')


def name_to_attach(request: ConnectRequest[Any], kind: str) -> str | None:
    """The container or service that the target names, or None if it asks for a new sandbox."""
    target = request.target
    if not _NAME.fullmatch(target.host or "new") or target.port or target.password:
        image = f"; for an image, write {target.scheme}:?image=NAME" if kind == "container" else ""
        raise InvalidRequest(
            f"a {target.scheme} target names a {kind} in letters, digits and _.-, as in "
            f"{target.scheme}://web or {target.scheme}://user@web/dir{image}"
        )
    if target.host:
        refuse_making_options(request)
    return target.host


def failure(problem: str, output: bytes, kept: int = 400) -> ConnectFailed:
    said = output[-kept:].decode(errors="replace").strip()
    return ConnectFailed(f"{problem}; it said {said!r}" if said else problem)


@dataclass(frozen=True)
class Engine:
    request: ConnectRequest[Any]
    host: Sandbox
    command: tuple[str, ...]
    brand: str
    """`docker` or `podman`."""

    @classmethod
    @asynccontextmanager
    async def reach(cls, request: ConnectRequest[Any]) -> AsyncIterator[Self]:
        brand = "podman" if request.target.scheme == "podman" else "docker"
        # This does not kill what the engine leaves running, such as Podman's pause process.
        async with nullcontext(request.via) if request.via else open_local_host() as host:
            yield cls(request, host, request.options.engine or (brand,), brand)

    @property
    def options(self) -> EngineOptions:
        options: EngineOptions = self.request.options
        return options

    async def identified(self) -> Self:
        """Return the engine with its real brand. `docker` or the option `engine` may run Podman."""
        if self.brand == "podman":
            return self
        version = await self.call("--version", problem="the engine does not run")
        return replace(self, brand="podman") if version.lower().startswith("podman") else self

    async def run(self, argv: Sequence[str], *, slow: bool = False, **more: Any) -> CommandResult:
        """Run a program on the host.

        Set `slow` if the program creates, starts or removes something. Its time limit is then
        `start_timeout` instead of `connect_timeout`.
        """
        option = "start_timeout" if slow else "connect_timeout"
        try:
            return await self.host.run(argv, timeout=getattr(self.options, option), **more)
        except sandline.CommandTimeout:
            raise ConnectFailed(
                f"{self.command[0]!r} did not answer in time; check its daemon, or raise {option}"
            ) from None
        except sandline.ConnectionLost as error:
            raise ConnectFailed(f"the container's host cannot be reached: {error}") from error

    async def call(self, *words: str, problem: str, **more: Any) -> str:
        """Run one of the engine's commands, which must succeed, and return its output."""
        result = await self.run([*self.command, *words], **more)
        self.require(result, self.command[0], "engine", problem)
        return result.stdout.decode(errors="replace")

    def require(self, result: CommandResult, program: str, option: str, problem: str) -> None:
        """Raise if `program` failed. If it is not installed, suggest setting `option`."""
        # An engine also exits with that status if the container's own program is missing.
        if result.returncode == _NOT_FOUND and b"OCI" not in result.stderr:
            place = "on the sandbox given as via" if self.request.via else "here"
            problem = f"{program!r} is not installed {place}; install it or set the option {option}"
        if result.returncode:
            raise failure(problem, result.stderr)

    def advice(self, *words: str) -> str:
        """Format a command to suggest to the user, without global flags, which may be secret."""
        return f"`{shlex.join([self.brand, *words])}`"

    @property
    def unusable(self) -> str:
        return f"the engine cannot be used; see that {self.advice('ps')} works"

    async def describe(
        self, kind: str, model: type[_Model], *names: str, slow: bool = True
    ) -> list[_Model]:
        """Inspect containers, images, networks or volumes. Missing ones are left out."""
        if not names:
            return []
        result = await self.run([*self.command, kind, "inspect", *names], slow=slow)
        if not re.search(rb"(?i)no such (?!file|host)|image not known", result.stderr):
            self.require(result, self.command[0], "engine", self.unusable)
        try:
            return TypeAdapter(list[model]).validate_json(result.stdout or "[]")  # type: ignore[valid-type]
        except ValidationError:  # not chained: it would quote the container's environment
            raise ConnectFailed(
                f"{self.command[0]!r} did not describe a {kind}; set the option engine to a "
                "command that behaves as docker or podman does"
            ) from None

    def target_of(self, container: Container) -> str:
        """Return a target that attaches to `container` with our engine and connection options."""
        given = self.options.model_fields_set & LauncherOptions.model_fields.keys()
        query = self.options.model_dump(include=given)
        if self.command != (self.brand,):
            query["engine"] = shlex.join(self.command)
        return f"{self.brand}://{container.id}?{urlencode(query, quote_via=quote)}".rstrip("?")

    def attach(
        self,
        container: Container,
        snapshot: Callable[[Self, Container, SnapshotRequest], AbstractAsyncContextManager[str]],
        *,
        capabilities: Collection[Capability] = (),
        services: Mapping[str, str] | None = None,
    ) -> AbstractAsyncContextManager[Connection]:
        """Open a connection to a running container.

        Each shell is opened by the container's id, so all of them run in the same container even
        if another one takes its name.
        """

        @asynccontextmanager
        async def open_shell(shell: ShellRequest) -> AsyncIterator[Shell]:
            argv = [*self.command, "exec", *self.exec_flags(shell), container.id]
            if shell.terminal:
                argv += [*_SIZED, *map(str, shell.terminal)]
            spawn = partial(self.host.spawn, [*argv, *shell.argv], terminal=shell.terminal)
            async with AsyncExitStack() as stack:
                # The engine's command may hold relative paths, so prefer the host's own directory.
                try:
                    process = await stack.enter_async_context(spawn())
                except FileError:
                    process = await stack.enter_async_context(spawn(cwd="/"))
                if shell.terminal and self.brand == "docker":
                    yield await stack.enter_async_context(keeping_early_resizes(process))
                else:
                    yield process

        async def has_stopped() -> bool:
            with suppress(SandlineError):
                found = await self.describe("container", Container, container.id, slow=False)
                return not found or found[0].status in ("exited", "stopped", "dead", "removing")
            return False

        own: set[Capability] = {"user", "link", "private_root", *capabilities}
        terminal = self.host.capabilities & {"terminal"}
        return launch(
            self.request,
            open_shell,
            capabilities=terminal | own,
            services=services,
            has_stopped=has_stopped,
            snapshot=partial(snapshot, self, container),
        )

    def exec_flags(self, shell: ShellRequest) -> list[str]:
        keys = _UNTYPED_KEYS if shell.terminal and self.brand == "docker" else ""
        flags = ["--interactive", f"--detach-keys={keys}"]
        if shell.terminal:
            flags.append("--tty")
        if user := shell.user or self.request.target.user:
            flags.append(f"--user={user}")
        return flags
