"""Faults in file operations."""

import hashlib

import sandline
from sandline.plugin import hookimpl
from tests.contract.gallery.honest import Transport, breaks, content_of, receipt


@breaks("F1_the_receipt")
class CountsCharacters(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        content = await content_of(request)
        await self.box.write_file(request.path, content)
        return receipt(content, size=len(content.decode(errors="replace")))


@breaks("F2_a_cancelled")
class WritesInPlace(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        digest = hashlib.sha256()
        async with self.box.spawn(["sh", "-c", 'echo; cat >"$0"', request.path]) as process:
            await process.stdout.readline()
            while chunk := await request.source.read(1 << 20):
                digest.update(chunk)
                await process.stdin.write(chunk)
            await process.stdin.close()
            await process.wait()
        return sandline.Receipt(size=request.size, sha256=digest.hexdigest(), atomic=True)


@breaks("F3_an_overwrite")
class ForgetsTheMode(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        await self.box.run(["rm", "-f", "--", request.path])
        return await self.box.write_file(request.path, await content_of(request))


@breaks("F4_any_legal_name")
class TrimsThePath(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        return await self.box.write_file(request.path.strip(), await content_of(request))


@breaks("F5_a_link_out")
class FollowsLinksInTrees(Transport):
    def spawn(self, request):
        env = {name: value.replace("tar -cf", "tar -chf") for name, value in request.env.items()}
        return super().spawn(request, env=env)


@breaks("F6_every_legal_name")
class ListsWithLs(Transport):
    @hookimpl
    async def sandline_listdir(self, request):
        names = (await self.box.run(["ls", "-A", request.path])).stdout.decode(errors="replace")
        return [await self.box.stat(f"{request.path}/{name}") for name in names.splitlines()]


@breaks("F1_the_receipt")
class HashesItsInput(Transport):
    """Its receipt is right for what it was given, but the service stores at most 24 MiB."""

    @hookimpl
    async def sandline_write_file(self, request):
        content = await content_of(request)
        await self.box.write_file(request.path, content[: 24 << 20])
        return receipt(content)


@breaks("F2_an_atomic")
class KeepsHardLinks(WritesInPlace):
    @hookimpl
    async def sandline_write_file(self, request):
        if (await self.box.run(["stat", "-c%h", request.path])).stdout == b"2\n":
            return await super().sandline_write_file(request)
        return await self.box.write_file(request.path, await content_of(request))
