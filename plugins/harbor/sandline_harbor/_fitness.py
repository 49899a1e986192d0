"""Whether a target can give what a task needs. Running it anyway would give a wrong score."""

import re
from importlib.resources import files
from typing import NamedTuple

from harbor.environments.base import BaseEnvironment, SandboxBuildFailedError
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    SNAPSHOT_HASH_LEN,
    parse_dockerfile_workdir,
    should_use_prebuilt_docker_image,
)
from harbor.models.task.config import NetworkMode

from sandline import CommandResult, Sandbox
from sandline_harbor._options import SandlineOptions

_SURVEY, _CLAIM = (
    files("sandline_harbor").joinpath(name).read_text() for name in ("survey.sh", "claim.sh")
)
# A kernel with tunnel drivers puts their idle devices in every network namespace.
_DEAD_ENDS = {"lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0"}
_DEAD_ENDS |= {"sit0", "tunl0"}


class Survey(NamedTuple):
    uid: str
    user: str
    directory: str
    online: bool


def check_task(task: BaseEnvironment, options: SandlineOptions, force_build: bool) -> None:
    """Refuse what can be seen without connecting."""
    if (task.environment_dir / COMPOSE_FILE_NAME).exists():
        raise SandboxBuildFailedError(
            f"the task's {COMPOSE_FILE_NAME} needs services that Sandline cannot start; "
            "run it with an environment that has Compose"
        )
    image = task.task_env_config.docker_image
    dockerfile = task.environment_dir / DOCKERFILE_NAME
    if force_build and dockerfile.exists():
        raise SandboxBuildFailedError("Sandline builds no images; leave out --force-build")
    if should_use_prebuilt_docker_image(
        task.environment_dir, docker_image=image, force_build=False
    ):
        need = f"the task needs the image {image!r}, and Sandline pulls none"
    elif dockerfile.exists():
        # Named by its content, so that a claim made for one build context covers no other.
        image = f"{DOCKERFILE_NAME}@{task.environment_id[:SNAPSHOT_HASH_LEN]}"
        need = f"the task needs an image built from {str(dockerfile)!r}, and Sandline builds none"
    else:
        return
    if image not in options.image:
        raise SandboxBuildFailedError(
            f"{need}; if the target already is that image, add --environment-kwarg "
            f"{f'image={image}'!r}"
        )


def working_directory(task: BaseEnvironment) -> str | None:
    """Where the task expects its commands to start, if it says."""
    if task.task_env_config.workdir:
        return task.task_env_config.workdir
    try:
        directory = parse_dockerfile_workdir(task.environment_dir / DOCKERFILE_NAME)
    except UnicodeDecodeError:
        raise SandboxBuildFailedError("the task's Dockerfile is not UTF-8; save it so") from None
    if directory and re.search(r"""[$"'\\]""", directory):
        raise SandboxBuildFailedError(
            "only a build can expand the variables or quotes in the Dockerfile's WORKDIR; "
            "give the directory as workdir in the task's [environment]"
        )
    return directory


async def check_target(box: Sandbox, task: BaseEnvironment, options: SandlineOptions) -> Survey:
    """Refuse a target that does not fit, changing nothing in it."""
    if "private_root" not in box.capabilities and not options.private_root:
        raise SandboxBuildFailedError(
            "Harbor writes /logs, /tests and /solution, and this target's files are not private; "
            "use a container or `namespace:?private_root` with no directory, or for a throwaway "
            "machine add --environment-kwarg private_root=true"
        )
    uid, user, directory, *devices = _require(await box.run(_SURVEY)).split("\n")
    survey = Survey(uid, user, directory, online=bool(set(devices) - _DEAD_ENDS))
    mode = task.network_policy.network_mode
    if mode == NetworkMode.NO_NETWORK and survey.online:
        raise SandboxBuildFailedError(
            "the task forbids network access, and the target has a network; use a namespace "
            "without the option network, or a container started with --network=none"
        )
    if mode == NetworkMode.PUBLIC and not survey.online and not options.allow_offline:
        raise SandboxBuildFailedError(
            "the task may use the internet, and the target has no network; give it one, as with "
            "a namespace's option network, or add --environment-kwarg allow_offline=true"
        )
    return survey


async def claim(box: Sandbox, root: str | int | None) -> None:
    """Take the target for this trial alone, for good."""
    _require(await box.run(_CLAIM, user=root))


def _require(result: CommandResult) -> str:
    if result.returncode:
        said = " ".join(result.stderr[-400:].decode(errors="replace").split())
        reason = said if said.isprintable() else repr(said)
        raise SandboxBuildFailedError(f"the target cannot be used: {reason}")
    return result.stdout.decode(errors="surrogateescape").removesuffix("\n")
