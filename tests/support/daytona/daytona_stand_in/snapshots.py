"""Saving a sandbox's files: as an image in v2, and as a snapshot in v0.

There is no route for v2's snapshots, which include memory.
"""

import asyncio

from aiohttp import web

from .v0 import _record
from .world import A_TIME, WORLD, refusal

routes = web.RouteTableDef()


@routes.post("/sandboxes/{sandbox}/images")
async def capture_image(request):
    world, body = request[WORLD], await request.json()
    sandbox, name = world.find_running(request), body.get("name")
    if name and "idle_expiry_seconds" in body:
        raise refusal(400, "BAD_REQUEST", "A named image is permanent")
    if name and any(image.name == name for image in world.images.values()):
        raise refusal(409, "IMAGE_NAME_TAKEN", f"The name {name} is taken")
    image = world.build(name=name)
    world.copy_disk(sandbox.id, image.id)
    return web.json_response({"id": image.id, "status": "pending"}, status=202)


@routes.post("/sandbox/{sandbox}/snapshot")
async def create_snapshot(request):
    world, name = request[WORLD], (await request.json())["name"]
    sandbox = world.find_running(request)
    if sandbox.saving:
        raise refusal(409, None, "Sandbox state change in progress")
    if any(image.name == name for image in world.images.values()):
        raise refusal(409, None, f"Snapshot with name {name} already exists")
    world.copy_disk(sandbox.id, world.build(name=name).id)
    sandbox.saving = True
    asyncio.get_running_loop().call_later(0.05, setattr, sandbox, "saving", False)
    return _record(request, sandbox)


@routes.get("/snapshots/{snapshot}")
async def get(request):
    image = request[WORLD].find_image(request.match_info["snapshot"])
    state = {"building": "snapshotting", "ready": "active", "failed": "error"}[image.status]
    record = {"id": image.id, "name": image.name, "state": state, "errorReason": image.error}
    record |= {"general": False, "imageName": "", "cpu": 1, "gpu": 0, "mem": 1, "disk": 1}
    record |= dict.fromkeys(["size", "entrypoint", "lastUsedAt", "sourceSandboxId"])
    return web.json_response(record | {"createdAt": A_TIME, "updatedAt": A_TIME})


@routes.delete("/snapshots/{snapshot}")
async def delete(request):
    """Unlike the other routes, this one takes only an id."""
    if not request[WORLD].images.pop(request.match_info["snapshot"], None):
        raise refusal(404, None, "Snapshot not found")
    return web.Response()
