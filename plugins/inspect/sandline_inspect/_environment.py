"""The sandbox that Inspect finds as `sandline`, and its life cycle."""

import asyncio
import os
import secrets
import shlex
import sys
from typing import Any, ClassVar

from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType, sandboxenv
from pydantic import ValidationError

from sandline import InvalidRequest, SandlineError
from sandline_inspect import _directories, _task
from sandline_inspect._calls import Calls
from sandline_inspect._config import SandlineConfig, connect, holds_secret, resolve
from sandline_inspect._containers import Containers, is_engine
from sandline_inspect._workspace import Workspace, logger

_Config = SandboxEnvironmentConfigType | None


@sandboxenv(name="sandline")
class SandlineEnvironment(Calls):
    """One sample's directory or sandbox on a Sandline target."""

    _open: ClassVar[list["SandlineEnvironment"]] = []
    """The open samples. `task_cleanup` closes those left at the end of a run.

    With --no-sandbox-cleanup, Inspect leaves all of them open until then.
    """

    _run: ClassVar[str | None] = None
    """A random id for the current run, if it creates containers. It is used as `build_scope`."""
    _warned: ClassVar[set[str]] = set()

    def __init__(self, workspace: Workspace, sample: object) -> None:
        super().__init__(workspace)
        self._sample = sample
        self._config: _Config = None
        self._others: list[Workspace] = []

    @classmethod
    def config_files(cls) -> list[str]:
        return _task.config_files()

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def default_concurrency(cls) -> int | None:
        return 2 * (os.cpu_count() or 1) if cls._run else None

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandlineConfig:
        return SandlineConfig.model_validate(config)

    @classmethod
    async def task_init_environment(
        cls, config: _Config, metadata: dict[str, str]
    ) -> dict[str, str]:
        """Check the task. Inspect calls this first, from a frame in which we can find the task."""
        if isinstance(resolve(config), Containers):
            cls._run = cls._run or secrets.token_hex()
        elif config is not None:
            _task.require_no_containers(cls._warned)
        return {}

    @classmethod
    async def task_init(cls, task_name: str, config: _Config) -> None:
        if isinstance(resolved := resolve(config), SandlineConfig) and config:
            if is_engine(resolved.target):
                raise InvalidRequest(
                    "this target names no container or image; to use the task's own, pass "
                    "--sandbox sandline without a target, and name the engine in SANDLINE_TARGET"
                )
            if holds_secret(resolved):
                logger.warning(
                    "the target holds a secret, and Inspect copies targets into its logs; pass it "
                    "in the environment instead, as in SANDLINE_SSH_PASSWORD or DAYTONA_API_KEY"
                )

    @classmethod
    async def sample_init(
        cls, task_name: str, config: _Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        resolved, sample = resolve(config), metadata.get("__sample_id__")
        if isinstance(resolved, SandlineConfig):
            name, workspace, others = "default", await Workspace(resolved).opened(), {}
        else:
            name = resolved.default_service()
            workspace = await Workspace(resolved.open(metadata, cls._run)).opened()
            # Do not wait for the other services to connect. If one has no shell, only the calls to
            # that service fail, and not the whole sample.
            services = (await workspace.sandbox()).services
            others = {n: Workspace(resolved.attach(target)) for n, target in services.items()}
        cls._open.append(default := cls(workspace, sample))
        default._config, default._others = config, list(others.values())
        return {name: default} | {n: cls(other, sample) for n, other in others.items()}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: _Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        await next(iter(environments.values())).as_type(cls)._close()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: _Config, cleanup: bool) -> None:
        cls._run = None
        left = [each for each in cls._open if each._config == config]
        await asyncio.gather(*(each._close(keep=not cleanup) for each in left))
        if left and not cleanup:
            print(_kept(resolve(config), left), file=sys.stderr)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Remove all of this user's sample directories from the target `id`."""
        if id is None:
            sys.exit(
                "name the target to clean up: inspect sandbox cleanup sandline TARGET; for "
                "containers, run `sandline prune`"
            )
        try:
            config = SandlineConfig.model_validate_json(id) if id.startswith("{") else resolve(id)
            if isinstance(config, Containers):
                sys.exit("could not clean up: for containers, run `sandline prune`")
            async with connect(config) as host:
                for directory in await _directories.find(host, config):
                    await _directories.remove(host, directory)
                    print(f"removed {directory!r}")
        except ValidationError:
            sys.exit('could not clean up: write TARGET, or {"target": "TARGET", "via": "OTHER"}')
        except SandlineError as error:
            sys.exit(f"could not clean up: {error}")

    async def _close(self, *, keep: bool = False) -> None:
        if self in self._open:
            self._open.remove(self)
        try:
            for other in self._others:
                await other.close()
        finally:
            await self._workspace.close(keep=keep)


def _kept(config: SandlineConfig | Containers, environments: list[SandlineEnvironment]) -> str:
    lines = [
        f"  sample {each._sample!r}: {each._workspace.directory!r}"
        for each in environments
        if each._workspace.directory
    ]
    if not lines or isinstance(config, Containers):
        return "Nothing was kept: this target's sandboxes are discarded when the run ends."
    name = config.model_dump_json() if config.via else config.target
    shown = "TARGET" if holds_secret(config) else shlex.quote(name)
    advice = f"To remove them: inspect sandbox cleanup sandline {shown}"
    return "\n".join(["These directories were kept:", *lines, advice])
