"""Snapshots of containers, which are images that the engine commits.

A snapshot has a lease of its own, and its tag is that lease's name. Removing it takes the tag away.
An engine cannot delete an image that a container uses, so the last copy to close does that.
"""

import json
import logging
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from sandline import ConnectFailed, SandlineError, Unsupported
from sandline.plugin import LauncherOptions, PruneRequest, SnapshotRequest, uninterrupted
from sandline_container import _images, _lease
from sandline_container._engine import Engine
from sandline_container._inspection import Container, Image, Network
from sandline_container._lease import Lease

logger = logging.getLogger("sandline")

# remove.sh repeats these three.
REPOSITORY = "localhost/sandline-snapshot"
_LABEL = "sandline.snapshot"
_KEPT = "-kept"

_OPEN_NETWORKS = {"bridge", "host", "pasta", "podman", "slirp4netns"}


@asynccontextmanager
async def take(
    engine: Engine, container: Container, request: SnapshotRequest
) -> AsyncIterator[str]:
    async with _lease.leased(engine) as lease:
        tag = f"{REPOSITORY}:{lease.name}"
        lasting = tag + _KEPT if request.keep else tag
        target = await _target(lease, container, lasting)
        changes = [f"--change={change}" for change in await _changes(lease, container)]
        call = partial(engine.call, problem="the engine could not save the snapshot", slow=True)
        lease.kinds = "snapshot"
        # A paused launcher would miss its heartbeats, and so lose the connection. If the commit
        # were cancelled, the daemon could still create the image after our clean-up.
        await uninterrupted(call("commit", "--pause=false", *changes, container.id, tag))
        if request.keep:
            await call("tag", tag, lasting)
        yield target


async def _changes(lease: Lease, container: Container) -> list[str]:
    """Undo what a commit would inherit from us and from Compose: the first process and labels."""
    labels = {name: '""' for name in container.labels if name.startswith("com.docker.compose.")}
    labels |= lease.labels | {_LABEL: lease.name}
    changes = [f"LABEL {name}={value}" for name, value in labels.items()]
    for image in await lease.engine.describe("image", Image, container.image):
        # Docker takes an image with neither as a wish to keep the container's command.
        command = image.command or ([] if image.entrypoint else ["sh"])
        changes += [f"ENTRYPOINT {json.dumps(image.entrypoint)}", f"CMD {json.dumps(command)}"]
    return changes


async def _target(lease: Lease, container: Container, tag: str) -> str:
    """The environment is not in the target, since it may be secret. The image has it."""
    engine, place = lease.engine, lease.engine.request.target
    given = engine.options.model_fields_set & {*LauncherOptions.model_fields, "start_timeout"}
    query: dict[str, Any] = {"image": tag, **container.limits}
    query |= engine.options.model_dump(include=given)
    if await _has_network(engine, container):
        query["network"] = "true"
    if engine.command != (engine.brand,):
        query["engine"] = shlex.join(engine.command)
    query["mount"] = []
    for mount in engine.options.mount:
        if not mount.writable:  # through a writable one, copies would see one another's writes
            source = lease.host_path(mount.source)
            query["mount"].append(text := f"{source}:{mount.destination or source}")
            if text.count(":") > 1:
                raise Unsupported(
                    f"a snapshot's target cannot name the mount {source!r}; use paths with no colon"
                )
    login = f"//{quote(place.user, safe='')}@" if place.user else ""
    options = urlencode(query, doseq=True, safe="/:", quote_via=quote)
    return f"{engine.brand}:{login}{quote(place.path or '')}?{options}"


async def _has_network(engine: Engine, container: Container) -> bool:
    """Whether the container has a way out. A copy must not gain one."""
    mode = str(container.host_config.get("NetworkMode"))
    if mode == "none" or mode.startswith(("container:", "ns:")):
        return False
    if _OPEN_NETWORKS & (container.networks.keys() or {mode.partition(":")[0]} - {"bridge"}):
        return True
    networks = await engine.describe("network", Network, *container.networks)
    return any(not network.internal for network in networks)


@asynccontextmanager
async def used(engine: Engine, name: str | None) -> AsyncIterator[None]:
    """Goes around the life of a new container. Does nothing unless its image is a snapshot."""
    if not name or not name.startswith(f"{REPOSITORY}:"):
        yield
        return
    if not (image := await _images.find(engine, name)):
        raise ConnectFailed(
            f"there is no snapshot {name!r}; connect inside the block of snapshot() or give it "
            "keep=True, and pass the same via"
        )
    try:
        yield
    finally:
        await uninterrupted(_delete_if_removed(engine, image))


async def _delete_if_removed(engine: Engine, image: Image) -> None:
    # The engine refuses while another copy is open. Whatever else fails is left to `prune`.
    with suppress(SandlineError):
        if (now := await _images.find(engine, image.id)) and not now.tags:
            await engine.run([*engine.command, "rmi", image.id], slow=True)


async def find_all(engine: Engine) -> list[Image]:
    listing = ["image", "ls", "--quiet", "--no-trunc", f"--filter=label={_LABEL}"]
    ids = (await engine.call(*listing, problem=engine.unusable)).split()
    return await engine.describe("image", Image, *dict.fromkeys(ids))


async def prune(
    engine: Engine, request: PruneRequest[Any], images: list[Image], in_use: set[str], here: str
) -> None:
    for image in images:
        name = str(image.labels.get(_LABEL))
        tag = f"{REPOSITORY}:{name}"
        ours = [each for each in image.tags if each in (tag, tag + _KEPT)]
        # An image that someone made from a snapshot inherits its labels, but not its tags.
        if not re.fullmatch(_lease.NAME, name) or name in in_use or (image.tags and not ours):
            continue
        if tag + _KEPT in ours and not request.images:
            continue
        if tag in ours and image.labels.get(_lease.HOST_LABEL) != here:
            logger.warning("kept %s, whose client is on another machine or account", tag)
            continue
        users = ["ps", "--all", "--quiet", f"--filter=ancestor={image.id}"]
        if await engine.call(*users, problem=engine.unusable):
            continue
        if not request.dry_run:
            for each in ours or [tag]:
                await _lease.remove(engine, each.partition(":")[2], "snapshot")
            if not ours and await _images.find(engine, image.id):
                continue  # a later snapshot is built on it, and takes it along
            await engine.run(["sh", "-c", _lease.REMOVE_DIRECTORY, name])
        request.report(f"snapshot {name}")
