"""API v2. A terminal's output goes to a bounded log, and a follower that lags skips silently."""

import asyncio
import base64
import re
import secrets
import time
from collections import deque
from contextlib import suppress

from aiohttp import web

from .world import A_TIME, WORLD, Refusal, Terminal, accept_socket, refusal

LOG_BYTES = 1 << 20
routes = web.RouteTableDef()


class LoggedTerminal(Terminal):
    def __init__(self, world, sandbox):
        self.frames, self.first, self._size = deque(), 0, 0
        self.changed = asyncio.Event()
        super().__init__(world, sandbox, self._append, lambda status: self.changed.set())

    def _append(self, data):
        self.frames.append(data)
        self._size += len(data)
        while self._size > LOG_BYTES:
            self._size -= len(self.frames.popleft())
            self.first += 1
        self.changed.set()

    @property
    def end(self):
        return self.first + len(self.frames)


def _policy(sandbox):
    return {"id": sandbox.id, "lifecycle_policy": {"wake_on_request": False} | sandbox.policy}


def _record(request, sandbox):
    status = "starting" if sandbox.starting else "running" if sandbox.running else "stopped"
    record = {"name": sandbox.id, "status": status, "class": "linux", "region_id": "us"}
    record |= {"cpu": 1, "cores_max": 1, "memory_mib": 1024, "disk_mib": 1024, "port_map": []}
    record |= {"toolbox_proxy_url": f"http://{request.headers['Host']}/toolbox", "persistent": True}
    return record | _policy(sandbox)


@routes.get("/sandboxes/batch-wait")
async def batch_wait(request):
    await asyncio.sleep(0.05)
    asked = ",".join(request.query.values()).split(",")
    found = [each for each in request[WORLD].sandboxes.values() if each.id in asked]
    return web.json_response({"sandboxes": [_record(request, each) for each in found]})


@routes.get("/sandboxes/{sandbox}")
async def get(request):
    return web.json_response(_record(request, request[WORLD].find(request)))


@routes.post("/sandboxes")
@routes.post("/sandboxes/from-snapshot")
async def create(request):
    world, body, key = request[WORLD], await request.json(), request.headers["Idempotency-Key"]
    image = world.find_image(body["image"]) if "image" in body else None
    _check_creation(world, body, image)
    answer = world.busy.pop(0) if world.busy else None
    if isinstance(answer, list):
        status, seconds = answer
        words = {"code": "OVERLOADED" if status == 503 else "RATE_LIMITED", "message": "Busy"}
        raise Refusal(web.json_response(words, status=status, headers={"Retry-After": seconds}))
    sandbox = next((each for each in world.sandboxes.values() if each.key == key), None)
    if sandbox and sandbox.request != body:
        raise refusal(409, "CONFLICT", "That key was used for another request")
    sandbox = sandbox or await world.create(body, image=image and image.id, key=key)
    if answer == "lost":
        request.transport.abort()
    return web.json_response(_record(request, sandbox) | {"wait_cap_seconds": 0}, status=201)


def _check_creation(world, body, image):
    if image and image.status != "ready":
        code = "IMAGE_BUILD_FAILED" if image.error else "IMAGE_NOT_READY"
        raise refusal(409, code, f"The image is {image.status}")
    if body.get("cores_max", 1) % 0.5 or body.get("cores_max", 1) > 64:
        raise refusal(400, "BAD_REQUEST", "cores_max must be a multiple of 0.5, up to 64")
    for name in body.get("env", {}):
        if not re.fullmatch(r"(?!DAYTONA_)[A-Za-z_]\w*", name):
            raise refusal(400, "BAD_REQUEST", f"The variable {name} is not allowed")
    if world.quota_spent:
        raise refusal(429, "LIMIT_EXCEEDED", "Limit exceeded")


@routes.delete("/sandboxes/{sandbox}")
async def delete(request):
    sandbox = request[WORLD].find(request)
    request[WORLD].delete(sandbox)
    return web.json_response(_record(request, sandbox) | {"status": "deleted"})


@routes.post("/sandboxes/{sandbox}/access-token")
async def access_token(request):
    token = {"access_token": request[WORLD].key, "token_type": "Bearer", "operations": []}
    return web.json_response(token | {"expires_at": "2100-01-01T00:00:00Z"})


@routes.post("/sandboxes/{sandbox}/reset-idle-timer")
async def reset_idle_timer(request):
    sandbox = request[WORLD].find(request)
    sandbox.activity += 1
    return web.json_response(_policy(sandbox))


@routes.patch("/sandboxes/{sandbox}/lifecycle-policy")
async def update_policy(request):
    sandbox = request[WORLD].find(request)
    sandbox.policy |= await request.json()
    sandbox.renewed = time.monotonic()
    return web.json_response(_policy(sandbox))


@routes.post("/toolbox/{sandbox}/processes")
async def start(request):
    world, name, body = request[WORLD], secrets.token_hex(8), await request.json()
    terminal = world.terminals[name] = LoggedTerminal(world, world.find_running(request))
    process = {"id": name, "kind": "pty", "state": "running", "createdAt": A_TIME}
    process |= {"cwd": world.home, "keepLogs": body["keepLogs"], "stdin": body["stdin"]}
    terminal.record = process | {"name": body.get("name"), "truncatedHead": False}
    return web.json_response(terminal.record, status=201)


@routes.get("/toolbox/{sandbox}/processes")
async def list_processes(request):
    terminals, name = request[WORLD].terminals.values(), request.query.get("name")
    records = [each.record for each in terminals if isinstance(each, LoggedTerminal)]
    return web.json_response({"items": [each for each in records if name in (None, each["name"])]})


@routes.get("/toolbox/{sandbox}/processes/{terminal}/logs")
async def logs(request):
    terminal = request[WORLD].find_terminal(request)
    start = max(int(request.query.get("cursor", 0)), terminal.first)
    frames = [
        {"channel": "pty", "cursor": str(index + 1), "timestamp": 0, "encoding": "base64"}
        | {"data": base64.b64encode(terminal.frames[index - terminal.first]).decode()}
        for index in range(start, terminal.end)
    ]
    page = {"frames": frames, "nextCursor": str(terminal.end), "truncatedHead": terminal.first > 0}
    return web.json_response(page | {"eof": terminal.process.returncode is not None})


@routes.get("/toolbox/{sandbox}/processes/{terminal}/attach")
async def attach(request):
    world, terminal = request[WORLD], request[WORLD].find_terminal(request)
    socket = await accept_socket(request)

    async def follow(cursor):
        with suppress(ConnectionError):
            while cursor < terminal.end or terminal.process.returncode is None:
                if cursor == terminal.end:
                    terminal.changed.clear()
                    await terminal.changed.wait()
                    continue
                await world.flowing.wait()
                world.overflows += cursor < terminal.first
                cursor = max(cursor, terminal.first) + 1
                await socket.send_bytes(terminal.frames[cursor - 1 - terminal.first])

    tasks = [
        asyncio.create_task(follow(int(request.query.get("cursor", terminal.end)))),
        asyncio.create_task(terminal.type_from(socket)),
    ]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await socket.close()
    for task in tasks:
        task.cancel()
    return socket


@routes.delete("/toolbox/{sandbox}/processes/{terminal}")
async def delete_process(request):
    request[WORLD].find_terminal(request).kill()
    del request[WORLD].terminals[request.match_info["terminal"]]
    return web.Response(status=204)
