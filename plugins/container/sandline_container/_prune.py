"""Finding and removing the sandboxes whose clients are gone."""

import logging
import re
import time
from collections import defaultdict
from typing import Any

from sandline.plugin import PruneRequest
from sandline_container import _lease, _snapshots
from sandline_container._build import REPOSITORY
from sandline_container._engine import Engine, failure
from sandline_container._inspection import Container, Resource
from sandline_container._scripts import script

logger = logging.getLogger("sandline")

_NAME = _lease.NAME
_LIST_RESERVED = 'for name; do cat "${TMPDIR:-/tmp}/$name/images"; done'
_STARTING_SECONDS = 3600

_Sandbox = list[tuple[str, Resource]]


async def prune(engine: Engine, request: PruneRequest[Any]) -> None:
    sandboxes, snapshots = await _find(engine), await _snapshots.find_all(engine)
    # The order matters. A reaper starts before anything is created for its sandbox, so every live
    # sandbox that was found above already has a reaper to find here.
    in_use = await _names_in_use(engine)
    here = await _lease.identify_host(engine)
    for name, parts in sandboxes.items():
        is_from_here = parts[0][1].labels.get(_lease.HOST_LABEL) == here
        if name in in_use:
            continue
        if not is_from_here and _may_be_in_use(parts):
            logger.warning("kept %s, whose client is on another machine or account", name)
            continue
        if not request.dry_run:
            await _lease.remove(engine, name, "all")
            await engine.run(["sh", "-c", _lease.REMOVE_DIRECTORY, name])
        for kind, part in parts:
            request.report(f"{kind} {part.name}")
    await _snapshots.prune(engine, request, snapshots, in_use, here)
    if request.images:
        await _prune_images(engine, request)


async def _names_in_use(engine: Engine) -> set[str]:
    result = await engine.run(["sh", "-c", script("list_in_use"), "sh", _lease.IN_USE + _NAME])
    if result.returncode:
        raise failure("cannot list the processes on the engine's host", result.stderr)
    return set(re.findall(_NAME, result.stdout.decode()))


async def _prune_images(engine: Engine, request: PruneRequest[Any]) -> None:
    listing = ["image", "ls", "--format={{.Repository}}:{{.Tag}}", REPOSITORY]
    tags = (await engine.call(*listing, problem=engine.unusable)).split()
    for tag in dict.fromkeys(tag for tag in tags if tag.startswith(f"{REPOSITORY}:")):
        users = ["ps", "--all", "--quiet", f"--filter=ancestor={tag}"]
        if await engine.call(*users, problem=engine.unusable):
            continue
        reserved = await engine.run(
            ["sh", "-c", _LIST_RESERVED, "sh", *await _names_in_use(engine)]
        )
        if tag.encode() in reserved.stdout:
            continue
        if not request.dry_run:
            await engine.call("rmi", tag, problem=f"cannot remove {tag}", slow=True)
        request.report(f"image {tag}")


async def _find(engine: Engine) -> dict[str, _Sandbox]:
    sandboxes: dict[str, _Sandbox] = defaultdict(list)
    for kind in ("container", "network", "volume"):
        listing = [kind, "ls", "--quiet", f"--filter=label={_lease.SANDBOX_LABEL}"]
        listing += ["--all"] if kind == "container" else []
        ids = (await engine.call(*listing, problem=engine.unusable)).split()
        model = Container if kind == "container" else Resource
        for part in await engine.describe(kind, model, *ids):
            name = part.labels.get(_lease.SANDBOX_LABEL, "")
            if re.fullmatch(_NAME, name) and part.name.startswith(name):
                sandboxes[name].append((kind, part))
    return sandboxes


def _may_be_in_use(parts: _Sandbox) -> bool:
    """Guess whether a sandbox is in use, when we cannot see its client's processes.

    A connected client always has a shell open in a container. A recently created sandbox may have
    none yet, because it is still starting.
    """
    containers = [part for _, part in parts if isinstance(part, Container)]
    if containers and all(container.status == "exited" for container in containers):
        return False
    created = str(parts[0][1].labels.get(_lease.CREATED_LABEL))
    is_young = not created.isdecimal() or time.time() - int(created) < _STARTING_SECONDS
    return is_young or any(c.execs and c.status != "exited" for c in containers)
