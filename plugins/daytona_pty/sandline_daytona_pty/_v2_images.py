"""Registers images for API v2, which starts sandboxes only from registered images.

Each image is named after a hash of its source, so later connections find and reuse it.
"""

import asyncio
import hashlib
from contextlib import suppress

from daytona.v2.errors import ConflictError, ImageNameTakenError, NotFoundError
from daytona.v2.services import AsyncImagesService
from daytona.v2.types import Image

from sandline_daytona_pty._building import BuildFailed, prepare
from sandline_daytona_pty._context import Context
from sandline_daytona_pty._options import DaytonaOptions
from sandline_daytona_pty._service import logger

_FAILED = ("failed", "error")
_UNNAMED_SECONDS = 86400


async def register(
    images: AsyncImagesService, options: DaytonaOptions, source: Context | str
) -> str:
    """Return the id of a ready image, built from a context or pulled from a registry if needed."""
    if isinstance(source, Context):
        name = f"sandline-build-{(await asyncio.to_thread(source.digest))[:32]}"
    else:
        name = f"sandline-pull-{hashlib.sha256(source.encode()).hexdigest()[:32]}"

    async def make() -> str:
        image = await _find_or_submit(images, name, source, options.rebuild)
        if image.status != "ready":
            # Let the caller's timeout expire first, because its error says what to do.
            image = await images.get(image.id, wait="ready", timeout=options.build_timeout + 1)
        if image.status != "ready":
            raise BuildFailed(image.error or "it gave no reason")
        return image.id

    return await prepare(options, name, make)


async def _find_or_submit(
    images: AsyncImagesService, name: str, source: Context | str, rebuild: bool
) -> Image:
    with suppress(NotFoundError):
        image = await images.get(name)
        # An image that is still being pulled or built is as fresh as a rebuild would be.
        if image.status not in _FAILED and not (rebuild and image.status == "ready"):
            return image
        try:
            await images.delete(image.id)
        except ConflictError:
            logger.warning("a sandbox uses the image %s, so the new one does not replace it", name)
            return await _submit(images, None, source)
    try:
        return await _submit(images, name, source)
    except ImageNameTakenError:  # another process has just registered it
        return await images.get(name)


async def _submit(images: AsyncImagesService, name: str | None, source: Context | str) -> Image:
    expiry = None if name else _UNNAMED_SECONDS
    if isinstance(source, str):
        return await images.pull(source, name=name, idle_expiry_seconds=expiry, wait=False)
    return await images.build_from_context(
        source.root, dockerfile=source.dockerfile_name, name=name, idle_expiry_seconds=expiry
    )
