"""Images, and the storage for build contexts. A build records its input and runs nothing."""

import asyncio
import hashlib
import io
import secrets
import tarfile
from contextlib import suppress

from aiohttp import web

from .world import A_TIME, WORLD, refusal

routes = web.RouteTableDef()


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = [member for member in tar if member.isfile()]
        return {
            each.name.removeprefix("./"): tar.extractfile(each).read().decode("latin-1")
            for each in files
        }


def _record(image):
    record = {"id": image.id, "name": image.name, "status": image.status, "error": image.error}
    record |= {"anonymous": not image.name, "retention": "permanent" if image.name else "idle"}
    record |= {"origin": "registry" if image.ref else "dockerfile", "class": "linux"}
    record |= {"region_id": image.region, "region_ids": [image.region], "format_version": 2}
    record |= dict.fromkeys(["default", "deprecated", "format_outdated", "platform"], False)
    return web.json_response(record | {"created_at": A_TIME, "updated_at": A_TIME})


@routes.post("/images")
async def register(request):
    world, body = request[WORLD], await request.json()
    name, ref = body.get("name"), body.get("source", {}).get("ref")
    if name and name.startswith(("img_", "snap_", "sbx_", "vol_", "fn_")):
        raise refusal(400, "IMAGE_NAME_RESERVED", "That prefix is reserved")
    if name and "idle_expiry_seconds" in body:
        raise refusal(400, "BAD_REQUEST", "A named image is permanent")
    content = {"ref": ref, "region": body.get("region_id", "us")}
    if not ref:
        upload = world.uploads[body["context_upload_id"]]
        files = files_in(world.storage[upload["sha256"]])
        content |= {"files": files, "dockerfile": files[upload["dockerfile"]]}
    for image in list(world.images.values()):
        if name and image.name == name:
            # The SDK promises that a pull can be repeated, and nothing of the kind for a build.
            if not ref or (image.ref, image.region) != (ref, content["region"]):
                raise refusal(409, "IMAGE_NAME_TAKEN", f"The name {name} is taken")
            if image.status != "failed":
                return _record(image)
            del world.images[image.id]
    return _record(world.build(name=name, **content))


@routes.get("/images/{image}")
async def get(request):
    world = request[WORLD]
    image = world.find_image(request.match_info["image"])
    if "wait" in request.query and image.status == "building":
        with suppress(TimeoutError):
            async with asyncio.timeout(int(request.query.get("timeout_ms", 30_000)) / 1000):
                await world.building.wait()
    return _record(image)


@routes.delete("/images/{image}")
async def delete(request):
    world = request[WORLD]
    image = world.find_image(request.match_info["image"])
    if any(sandbox.image == image.id for sandbox in world.sandboxes.values()):
        raise refusal(409, "CONFLICT", "A sandbox uses this image")
    del world.images[image.id]
    return web.Response(status=204)


@routes.post("/build-contexts")
async def start_upload(request):
    world, name, body = request[WORLD], secrets.token_hex(8), await request.json()
    world.uploads[name] = body
    url = f"http://{request.headers['Host']}/storage/{body['sha256']}"
    upload = {"id": name, "region_id": body.get("region_id", "us")}
    if body["sha256"] in world.storage:
        return web.json_response(upload | {"state": "ready", "parts": []})
    part = {"part_number": 1, "bytes": body["bytes"], "url": url}
    return web.json_response(upload | {"state": "pending", "parts": [part]})


@routes.post("/build-contexts/{upload}/complete")
async def complete_upload(request):
    world = request[WORLD]
    digest = world.uploads[request.match_info["upload"]]["sha256"]
    if hashlib.sha256(world.storage.get(digest, b"")).hexdigest() != digest:
        raise refusal(400, "BAD_REQUEST", "The archive does not match its digest")
    return web.json_response({})


@routes.get("/object-storage/push-access")
async def push_access(request):
    access = dict.fromkeys(["accessKey", "secret", "sessionToken"], "stand-in")
    access |= {"organizationId": "org", "bucket": "storage", "region": "us"}
    return web.json_response(access | {"storageUrl": f"http://{request.headers['Host']}"})


@routes.route("*", "/storage/{key:.+}")
async def store(request):
    """A signed URL for v2, and for v0 as much of S3 as an upload of one part needs."""
    storage, key = request[WORLD].storage, request.match_info["key"]
    if request.method == "HEAD":
        return web.Response(status=200 if key in storage else 404, body=storage.get(key))
    if request.method == "PUT":
        storage[key] = await request.read()
    answer = "<Result><UploadId>1</UploadId><ETag>1</ETag></Result>"
    return web.Response(text=answer, headers={"ETag": "1"})
