"""API v0, with the faults of the last open-source daemon."""

import asyncio
import json
from contextlib import suppress

from aiohttp import web

from .images import files_in
from .world import WORLD, Terminal, accept_socket, refusal

QUEUE_SLOTS = 256
routes = web.RouteTableDef()


def _state(world, sandbox):
    image = world.images.get(sandbox.image)
    if image and image.status != "ready":
        state = "build_failed" if image.error else "building_snapshot"
        return {"state": state, "errorReason": image.error}
    if sandbox.saving:
        return {"state": "snapshotting"}
    if sandbox.starting:
        return {"state": "starting" if sandbox.refused_deletions < 2 else "error"}
    return {"state": "started" if sandbox.running else "stopped"}


def _record(request, sandbox, **changes):
    record = {"id": sandbox.id, "name": sandbox.name or sandbox.id}
    record |= _state(request[WORLD], sandbox) | changes
    record |= {"organizationId": "org", "user": "daytona", "env": {}, "labels": {}, "target": "us"}
    record |= {"public": False, "networkBlockAll": False, "kvm": False}
    record |= {"cpu": 1, "gpu": 0, "memory": 1, "disk": 1}
    return web.json_response(
        record | {"toolboxProxyUrl": f"http://{request.headers['Host']}/toolbox"}
    )


@routes.get("/sandbox/{sandbox}")
async def get(request):
    return _record(request, request[WORLD].find(request))


@routes.post("/sandbox")
async def create(request):
    world, body = request[WORLD], await request.json()
    if body.get("snapshot") and (body.get("cpu") or body.get("memory")):
        raise refusal(400, None, "Cannot specify Sandbox resources when using a snapshot")
    if (cpu := body.get("cpu") or 1) > 4:
        raise refusal(400, None, f"CPU request {cpu} exceeds maximum allowed per sandbox (4).")
    if world.quota_spent:
        raise refusal(400, None, "Total CPU limit exceeded. Maximum allowed: 10.\nUpgrade.")
    image = _image(world, body["buildInfo"]).id if body.get("buildInfo") else None
    if (body.get("snapshot") or "").startswith("sandline-"):  # the tests make up other names
        if (saved := world.find_image(body["snapshot"])).status != "ready":
            raise refusal(400, None, f"Snapshot {saved.name} is {saved.status}")
        image = saved.id
    return _record(request, await world.create(body, image=image))


def _image(world, build):
    """Only a finished build is reused, as when each sandbox lands on a runner of its own."""
    dockerfile, files = build["dockerfileContent"], {}
    for digest in build.get("contextHashes") or []:
        files |= files_in(world.storage[f"org/{digest}/context.tar"])
    for image in world.images.values():
        if (image.dockerfile, image.files, image.status) == (dockerfile, files, "ready"):
            return image
    return world.build(dockerfile=dockerfile, files=files)


@routes.delete("/sandbox/{sandbox}")
async def delete(request):
    sandbox = request[WORLD].find(request)
    if _state(request[WORLD], sandbox)["state"] in (
        "building_snapshot",
        "starting",
        "snapshotting",
    ):
        sandbox.refused_deletions += 1
        raise refusal(409, None, "Sandbox state change in progress")
    request[WORLD].delete(sandbox)
    return _record(request, sandbox, state="destroyed")


@routes.post("/sandbox/{sandbox}/last-activity")
async def note_activity(request):
    request[WORLD].find(request).activity += 1
    return web.Response(status=201)


@routes.get("/toolbox/{sandbox}/process/pty/create-connect")
async def create_and_connect(request):
    world, name = request[WORLD], request.query["id"]
    sandbox = world.find_running(request)
    if name in world.opened:  # aiohttp sends a GET again when its link is cut
        raise refusal(409, "CONFLICT", "That terminal exists already")
    world.opened.add(name)
    socket = await accept_socket(request)
    queue = asyncio.Queue(QUEUE_SLOTS)
    ending = asyncio.get_running_loop().create_future()

    def end(code, reason):
        if not ending.done():
            ending.set_result((code, reason))

    def on_output(data):
        try:
            queue.put_nowait(data)
            world.longest_queue = max(world.longest_queue, queue.qsize())
        except asyncio.QueueFull:
            world.overflows += not ending.done()
            end(1008, "slow consumer")

    def on_exit(status):
        world.terminals.pop(name, None)  # a reset may have forgotten it
        world.opened.remove(name)
        end(1011 if status else 1000, json.dumps({"exitCode": max(status, -1)}))

    async def send():
        with suppress(ConnectionError, TimeoutError):
            while data := await queue.get():
                await world.flowing.wait()
                async with asyncio.timeout(10):
                    await socket.send_bytes(data)

    await socket.send_json({"type": "control", "status": "connected"})
    terminal = world.terminals[name] = Terminal(world, sandbox, on_output, on_exit)
    sending, typing = asyncio.create_task(send()), asyncio.create_task(terminal.type_from(socket))
    await asyncio.wait([ending, typing], return_when=asyncio.FIRST_COMPLETED)
    end(1001, "")  # the shell lives on, and its output is discarded
    sending.cancel()
    code, reason = ending.result()
    await socket.close(code=code, message=reason.encode(), drain=False)
    typing.cancel()
    return socket


@routes.delete("/toolbox/{sandbox}/process/pty/{terminal}")
async def kill(request):
    request[WORLD].find_terminal(request).kill()
    return web.json_response({})
