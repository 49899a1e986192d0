"""Serve both generations on one loopback port, which is printed, until stdin ends."""

import asyncio
import json
import os
import sys

from aiohttp import web

from . import images, snapshots, v0, v2
from .world import WORLD, Controls, Refusal, World, refusal


async def main():
    world = World(**json.loads(sys.argv[1]))

    @web.middleware
    async def gate(request, handler):
        request[WORLD] = world
        if request.path.startswith(("/control/", "/storage/")):
            return await handler(request)
        if world.recording is not None:
            world.recording += f"{request.url} {request.raw_headers}".encode()
            world.recording += await request.read() if request.can_read_body else b""
        try:
            if request.headers.get("Authorization") != f"Bearer {world.key}":
                raise refusal(401, "UNAUTHORIZED", "Invalid credentials")
            if world.refusal and world.refusal[2] in (None, request.method):
                raise refusal(*world.refusal[:2], "Refused")
            return await handler(request)
        except Refusal as refused:
            return refused.args[0]
        except ConnectionError:  # the client was cut off, and will not see this
            return web.Response(status=400)

    async def control(request):
        action = getattr(Controls(world), request.match_info["action"])
        return web.json_response(action(**await request.json()))

    app = web.Application(middlewares=[gate], client_max_size=5 << 20)
    app.add_routes([*v0.routes, *v2.routes, *images.routes, *snapshots.routes])
    app.add_routes([web.post("/control/{action}", control)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    gone = asyncio.Event()
    asyncio.get_running_loop().add_reader(0, gone.set)
    await gone.wait()
    world.end_processes()
    os._exit(0)


asyncio.run(main())
