"""The sandbox that Inspect finds as `sandline`, and its life cycle."""

import asyncio
import shlex
import sys
from typing import Any, ClassVar

from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType, sandboxenv
from pydantic import ValidationError

from sandline import SandlineError
from sandline_inspect import _directories
from sandline_inspect._calls import Calls
from sandline_inspect._config import SandlineConfig, connect, holds_secret, resolve
from sandline_inspect._workspace import Workspace, logger

_Config = SandboxEnvironmentConfigType | None


@sandboxenv(name="sandline")
class SandlineEnvironment(Calls):
    """One sample's directory or sandbox on a Sandline target."""

    _open: ClassVar[list["SandlineEnvironment"]] = []
    """Those left when a run ends are `task_cleanup`'s, as all are with --no-sandbox-cleanup."""

    def __init__(self, workspace: Workspace, sample: object) -> None:
        super().__init__(workspace.box, workspace.directory)
        self._workspace = workspace
        self._sample = sample

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandlineConfig:
        return SandlineConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: _Config) -> None:
        if holds_secret(resolve(config)):
            logger.warning(
                "the target holds a secret, and Inspect copies targets into its logs; pass it in "
                "the environment instead, as in SANDLINE_SSH_PASSWORD or DAYTONA_API_KEY"
            )

    @classmethod
    async def sample_init(
        cls, task_name: str, config: _Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        environment = cls(await Workspace.open(resolve(config)), metadata.get("__sample_id__"))
        cls._open.append(environment)
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: _Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: _Config, cleanup: bool) -> None:
        resolved = resolve(config)
        left = [each for each in cls._open if each._workspace.config == resolved]
        await asyncio.gather(*(each._close(keep=not cleanup) for each in left))
        if left and not cleanup:
            print(_kept(resolved, left), file=sys.stderr)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Remove every directory that this user's samples have on the target `id`."""
        if id is None:
            sys.exit("name the target to clean up: inspect sandbox cleanup sandline TARGET")
        try:
            config = SandlineConfig.model_validate_json(id) if id.startswith("{") else resolve(id)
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
        await self._workspace.close(keep=keep)


def _kept(config: SandlineConfig, environments: list[SandlineEnvironment]) -> str:
    lines = [
        f"  sample {each._sample!r}: {each._workspace.directory!r}"
        for each in environments
        if each._workspace.directory
    ]
    if not lines:
        return "Nothing was kept: this target's sandboxes are discarded when the run ends."
    name = config.model_dump_json() if config.via else config.target
    shown = "TARGET" if holds_secret(config) else shlex.quote(name)
    advice = f"To remove them: inspect sandbox cleanup sandline {shown}"
    return "\n".join(["These directories were kept:", *lines, advice])
