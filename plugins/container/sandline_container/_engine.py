"""A container engine's command, on the sandbox that hosts it."""

import re
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError

import sandline
from sandline import CommandResult, ConnectFailed, InvalidRequest, Process, Sandbox
from sandline.plugin import Connection, ConnectRequest, ShellRequest, launch

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_NOT_FOUND = 127
# Engines detach on Ctrl-P Ctrl-Q, Podman even without a terminal. Docker cannot turn that off,
# so its terminals get a sequence that nobody types.
_UNTYPED_KEYS = "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-^,ctrl-],ctrl-_,ctrl-@"
# An engine sizes the terminal only after starting the command.
_SIZED = ("sh", "-c", 'stty cols "$0" rows "$1"; shift; exec "$@"')


class Container(BaseModel):
    """What `inspect` says."""

    id: str = Field(validation_alias="Id")
    status: str = Field(validation_alias=AliasPath("State", "Status"))
    labels: dict[str, str] | None = Field(None, validation_alias=AliasPath("Config", "Labels"))


def name_in(request: ConnectRequest[Any], kind: str) -> str:
    target = request.target
    if not _NAME.fullmatch(target.host or "") or target.port or target.password:
        raise InvalidRequest(
            f"a {target.scheme} target names a {kind} in letters, digits and _.-, as in "
            f"{target.scheme}://web or {target.scheme}://user@web/dir"
        )
    return str(target.host)


@dataclass(frozen=True)
class Engine:
    request: ConnectRequest[Any]
    host: Sandbox
    command: tuple[str, ...]

    @classmethod
    @asynccontextmanager
    async def reach(cls, request: ConnectRequest[Any], program: str) -> AsyncIterator[Self]:
        # What an engine leaves running, such as Podman's pause process, is not ours to end.
        local = sandline.connect("local", keep_background=True)
        async with nullcontext(request.via) if request.via else local as host:
            yield cls(request, host, request.options.engine or (program,))

    async def run(self, argv: Sequence[str]) -> CommandResult:
        try:
            return await self.host.run(argv, timeout=self.request.options.connect_timeout)
        except sandline.CommandTimeout:
            raise ConnectFailed(
                f"{argv[0]!r} did not answer in time; check its daemon, or raise connect_timeout"
            ) from None
        except sandline.ConnectionLost as error:
            raise ConnectFailed(f"the container's host cannot be reached: {error}") from error

    def require(self, result: CommandResult, program: str, option: str, problem: str) -> None:
        """Raise unless `program`, which `option` could replace, has succeeded."""
        if result.returncode == _NOT_FOUND:
            place = "on the sandbox given as via" if self.request.via else "here"
            problem = f"{program!r} is not installed {place}; install it or set the option {option}"
        if result.returncode:
            said = result.stderr[-400:].decode(errors="replace").strip()
            raise ConnectFailed(f"{problem}; it said {said!r}" if said else problem)

    def advice(self, *words: str) -> str:
        """A command for the user to run. Global flags are left out, since they may be secret."""
        return f"`{shlex.join([self._brand, *words])}`"

    async def inspect(self, *names: str) -> list[Container]:
        result = await self.run([*self.command, "container", "inspect", *names])
        if re.search(rb"(?i)no such (container|object)", result.stderr):
            raise ConnectFailed(
                f"there is no container {names[0]!r}; {self.advice('ps', '-a')} lists them"
            )
        problem = f"the engine cannot be used; see that {self.advice('ps')} works"
        self.require(result, self.command[0], "engine", problem)
        try:
            if containers := TypeAdapter(list[Container]).validate_json(result.stdout):
                return containers
        except ValidationError:  # not chained: it would quote the container's environment
            pass
        raise ConnectFailed(
            f"{self.command[0]!r} did not describe a container; set the option engine to a "
            "command that behaves as docker or podman does"
        )

    def attach(self, container: Container) -> AbstractAsyncContextManager[Connection]:
        """By id, so that every shell is in one container even if its name moves to another."""

        def open_shell(shell: ShellRequest) -> AbstractAsyncContextManager[Process]:
            argv = [*self.command, "exec", *self._flags(shell), container.id]
            if shell.terminal:
                argv += [*_SIZED, *map(str, shell.terminal)]
            return self.host.spawn([*argv, *shell.argv], terminal=shell.terminal)

        terminal = self.host.capabilities & {"terminal"}
        return launch(
            self.request, open_shell, capabilities=terminal | {"user", "link", "private_root"}
        )

    def _flags(self, shell: ShellRequest) -> list[str]:
        keys = _UNTYPED_KEYS if shell.terminal and self._brand == "docker" else ""
        flags = ["--interactive", f"--detach-keys={keys}"]
        if shell.terminal:
            flags.append("--tty")
        if user := shell.user or self.request.target.user:
            flags.append(f"--user={user}")
        return flags

    @property
    def _brand(self) -> str:
        return "podman" if self.request.target.scheme == "podman" else "docker"
