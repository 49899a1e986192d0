"""Refuses a task whose needs the target cannot meet, since running it would give a wrong score."""

import re
from importlib.resources import files
from typing import NamedTuple

from harbor.environments.base import BaseEnvironment, SandboxBuildFailedError
from harbor.environments.definition import (
    DOCKERFILE_NAME,
    SNAPSHOT_HASH_LEN,
    parse_dockerfile_workdir,
    should_use_prebuilt_docker_image,
)
from harbor.models.task.config import NetworkMode, TaskOS
from harbor.models.trial.config import ResourceMode

from sandline import CommandResult, Sandbox
from sandline_harbor._options import SandlineOptions

_SURVEY, _CLAIM = (
    files("sandline_harbor").joinpath(name).read_text() for name in ("survey.sh", "claim.sh")
)
_USE_ENGINE = "use target=docker: or target=podman:"
# A kernel with tunnel drivers puts their idle devices in every network namespace.
_DEAD_ENDS = {"lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0"}
_DEAD_ENDS |= {"sit0", "tunl0"}


class Survey(NamedTuple):
    uid: str
    user: str
    directory: str
    online: bool


def check_support(task: BaseEnvironment) -> None:
    """Refuse a task that no Sandline target can run."""
    policies = [task.network_policy, *task._phase_network_policies]
    needs = {
        "a GPU": task._effective_gpus,
        "a TPU": task.task_env_config.tpu,
        "Windows": task.os == TaskOS.WINDOWS,
        "a network allowlist": any(p.network_mode == NetworkMode.ALLOWLIST for p in policies),
        "a network that changes between phases": any(p != policies[0] for p in policies),
    }
    if need := next((name for name, is_needed in needs.items() if is_needed), None):
        raise SandboxBuildFailedError(
            f"the task needs {need}, which Sandline does not support; use another environment"
        )


def require_one_container(task: BaseEnvironment) -> None:
    if task._uses_compose:
        raise SandboxBuildFailedError(f"this target cannot start Compose services; {_USE_ENGINE}")
    if task._host_mounts:
        raise SandboxBuildFailedError(
            f"Sandline adds no mounts to this target; {_USE_ENGINE}, or put them in the target, "
            "as in namespace:?mount=DIR"
        )


def check_task(task: BaseEnvironment, options: SandlineOptions, force_build: bool) -> None:
    """For a target that is used as it is, run the checks that need no connection."""
    require_one_container(task)
    if ResourceMode.LIMIT in (task._resource_mode("cpu"), task._resource_mode("memory")):
        raise SandboxBuildFailedError(
            f"Sandline sets no memory or CPU resource limits on this target; {_USE_ENGINE}"
        )
    image = task.task_env_config.docker_image
    dockerfile = task.environment_dir / DOCKERFILE_NAME
    if force_build and dockerfile.exists():
        raise SandboxBuildFailedError(
            f"this target builds no images; leave out --force-build, or {_USE_ENGINE}"
        )
    if should_use_prebuilt_docker_image(
        task.environment_dir, docker_image=image, force_build=False
    ):
        need = f"the task needs the image {image!r}, and this target cannot pull images"
    elif dockerfile.exists():
        # The name includes a hash of the build context. A user's claim that the target is this
        # image then stops applying when the context changes.
        image = f"{DOCKERFILE_NAME}@{task.environment_id[:SNAPSHOT_HASH_LEN]}"
        need = (
            f"the task needs an image built from {str(dockerfile)!r}, and this target builds none"
        )
    else:
        return
    if image not in options.image:
        raise SandboxBuildFailedError(
            f"{need}; {_USE_ENGINE}, or if the target already is that image, add "
            "--environment-kwarg "
            f"{f'image={image}'!r}"
        )


def working_directory(task: BaseEnvironment) -> str | None:
    """Return the directory in which the task's commands should start, if the task names one."""
    if task.task_env_config.workdir:
        return task.task_env_config.workdir
    try:
        directory = parse_dockerfile_workdir(task.environment_dir / DOCKERFILE_NAME)
    except UnicodeDecodeError:
        raise SandboxBuildFailedError("the task's Dockerfile is not UTF-8; convert it") from None
    if directory and re.search(r"""[$"'\\]""", directory):
        raise SandboxBuildFailedError(
            "only a build can expand the variables or quotes in the Dockerfile's WORKDIR; "
            "set workdir in the task's [environment] instead"
        )
    return directory


async def survey_of(box: Sandbox) -> Survey:
    uid, user, directory, *devices = _require(await box.run(_SURVEY)).split("\n")
    return Survey(uid, user, directory, online=bool(set(devices) - _DEAD_ENDS))


async def check_target(box: Sandbox, task: BaseEnvironment, options: SandlineOptions) -> Survey:
    """Refuse a target that does not meet the task's needs. The check changes nothing in it."""
    if "private_root" not in box.capabilities and not options.private_root:
        raise SandboxBuildFailedError(
            "Harbor writes /logs, /tests and /solution, and this target's files are not private; "
            "use a container or `namespace:?private_root` with no directory, or for a throwaway "
            "machine add --environment-kwarg private_root=true"
        )
    survey = await survey_of(box)
    mode = task.network_policy.network_mode
    if mode == NetworkMode.NO_NETWORK and survey.online:
        raise SandboxBuildFailedError(
            "the task forbids network access, and the target has a network; use a namespace "
            "without the option network, or a container started with --network=none"
        )
    if mode == NetworkMode.PUBLIC and not survey.online and not options.allow_offline:
        raise SandboxBuildFailedError(
            "the task may use the internet, and the target has no network; give it one (for a "
            "namespace, set the option network), or add --environment-kwarg allow_offline=true"
        )
    return survey


async def claim(box: Sandbox, root: str | int | None) -> None:
    """Mark the target as used by this trial. The mark stays, so any other trial is refused."""
    _require(await box.run(_CLAIM, user=root))


def _require(result: CommandResult) -> str:
    if result.returncode:
        said = " ".join(result.stderr[-400:].decode(errors="replace").split())
        reason = said if said.isprintable() else repr(said)
        raise SandboxBuildFailedError(f"the target cannot be used: {reason}")
    return result.stdout.decode(errors="surrogateescape").removesuffix("\n")
