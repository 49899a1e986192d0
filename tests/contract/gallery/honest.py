"""A transport that passes everything on to another sandbox. Each faulty one changes one thing."""

import hashlib
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

from sandline import CommandTimeout, Receipt
from sandline.plugin import RawProcess, hookimpl


class Process(RawProcess):
    def __init__(self, inner, scope):
        self.inner, self.scope = inner, scope
        self.outputs = [self.output(inner.stdout), self.output(inner.stderr)]

    stdout = property(lambda self: self.outputs[0])
    stderr = property(lambda self: self.outputs[1])
    timed_out = property(lambda self: self.inner._raw.timed_out)

    def set_timeout(self, seconds):
        return self.inner._raw.set_timeout(seconds)

    def output(self, stream):
        return stream

    async def status(self):
        return await self.inner.wait_status()

    async def write(self, data):
        await self.inner.stdin.write(data)

    async def close_stdin(self):
        await self.inner.stdin.close()

    async def resize(self, columns, rows):
        await self.inner.resize(columns, rows)

    async def send_signal(self, name):
        await self.inner.send_signal(name)

    async def terminate(self):
        await self.inner.terminate()

    async def aclose(self):
        await self.scope.aclose()


class Transport:
    process = Process
    inner_settings = {}  # noqa: RUF012

    def __init__(self, box):
        self.box = box
        self.capabilities = box.capabilities
        self.resume = box._processes.resume

    def spawn(self, request, **changes):
        settings = {name: getattr(request, name) for name in ("env", "cwd", "user", "terminal")}
        settings |= changes
        return self.box.spawn(settings.pop("argv", request.argv), **settings)

    @hookimpl
    async def sandline_spawn(self, request):
        scope = AsyncExitStack()
        return self.process(await scope.enter_async_context(self.spawn(request)), scope)

    @hookimpl
    async def sandline_wait_status(self, request):
        return await request.process.status()

    @hookimpl
    def sandline_forward_local(self, request):
        return self.box.forward_local(request.destination, local_port=request.listen)

    @hookimpl
    def sandline_forward_remote(self, request):
        return self.box.forward_remote(request.destination, remote_port=request.listen)

    @hookimpl
    async def sandline_start_job(self, request):
        settings = {name: getattr(request.command, name) for name in ("env", "cwd", "user")}
        settings |= {name: getattr(request, name) for name in ("timeout", "max_output", "expiry")}
        return await self.box.start(request.command.argv, **settings)

    @hookimpl
    async def sandline_list_jobs(self, request):
        return await self.box.jobs()

    @hookimpl
    async def sandline_attach_job(self, request):
        scope = AsyncExitStack()
        scope.enter_context(suppress(CommandTimeout))  # the outer block reports it
        return self.process(await scope.enter_async_context(self.box.attach(request.id)), scope)

    @hookimpl
    async def sandline_remove_job(self, request):
        await self.box.remove_job(request.id)


FAULTS = {"none": Transport}
BREAKS = {}


def breaks(test):
    """`test` begins the name of a test that must catch this fault, so it starts with an id."""

    def register(fault):
        is_process = issubclass(fault, Process)
        FAULTS[fault.__name__] = type("", (Transport,), {"process": fault}) if is_process else fault
        if test:
            BREAKS[fault.__name__] = test
        return fault

    return register


def source(read):
    return SimpleNamespace(read=read)


def receipt(content, size=None):
    sha256 = hashlib.sha256(content).hexdigest()
    return Receipt(size=size or len(content), sha256=sha256, atomic=True)


async def content_of(request):
    content = bytearray()
    while chunk := await request.source.read(1 << 20):
        content += chunk
    return bytes(content)
