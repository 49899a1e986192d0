"""Faulty transports, as `faulty:?fault=NAME&inner=TARGET`. Each names the guarantee it breaks."""

import asyncio
import dataclasses
import hashlib
import os
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from types import SimpleNamespace

import pytest

import sandline
from sandline.plugin import Options, Pipe, Target, hookimpl
from sandline_contract import FaultProxy
from tests.contract.gallery.honest import Process, Transport, content_of

FAULTS = {"none": Transport}
BREAKS = {}


def breaks(guarantee):
    def register(fault):
        is_process = issubclass(fault, Process)
        FAULTS[fault.__name__] = type("", (Transport,), {"process": fault}) if is_process else fault
        if guarantee:
            BREAKS[fault.__name__] = guarantee
        return fault

    return register


class Settings(Options):
    fault: str
    inner: str = "local"
    connect_to: str | None = None
    keepalive: float = 1
    resume: float = 0


options_model = Settings


@hookimpl
@asynccontextmanager
async def sandline_connect(request):
    options, fault = request.options, FAULTS[request.options.fault]
    settings = {"keep_background": request.keep_background} | fault.inner_settings
    if options.inner != "local":
        link = {"connect_to": options.connect_to, "keepalive": options.keepalive}
        link["resume"] = options.resume
        settings["options"] = link | settings.get("options", {})
    async with sandline.connect(options.inner, **settings) as box:
        yield fault(box)


class LossyProxy(FaultProxy):
    def drop_message(self):
        DropsDataSilently.dropping = True


@contextmanager
def breakable(subject):
    query = Target.parse(subject.target)[1]
    if "inner" not in query:
        yield subject
        return
    kind = LossyProxy if query["fault"] == "DropsDataSilently" else FaultProxy
    with kind(Target.parse(query["inner"])[0].port) as proxy:
        options = {"connect_to": f"127.0.0.1:{proxy.port}", "keepalive": 1}
        yield dataclasses.replace(subject, options=options, link=proxy)


def source(read):
    return SimpleNamespace(read=read)


def receipt(content, size=None):
    sha256 = hashlib.sha256(content).hexdigest()
    return sandline.Receipt(size=size or len(content), sha256=sha256, atomic=True)


@breaks("S1")
class CutsStdinShort(Process):
    room = 2 << 20

    async def write(self, data):
        await super().write(data[: self.room])
        self.room = max(self.room - len(data), 0)


@breaks("S2")
class EndsInputWithANewline(Process):
    async def close_stdin(self):
        with suppress(sandline.StdinClosed):
            await self.write(b"\n")
        await super().close_stdin()


@breaks("S3")
class RaisesOnUnreadInput(Process):
    async def write(self, data):
        try:
            await super().write(data)
        except sandline.StdinClosed:
            raise BrokenPipeError from None


@breaks("S4")
class LosesTheTailAtExit(Process):
    def output(self, stream):
        behind = False

        async def read(size):
            nonlocal behind
            if behind and self.inner.returncode is not None:
                return b""
            chunk = await stream.read(min(size, 4096))
            behind = len(chunk) == 4096
            return chunk

        return source(read)


@breaks("S5")
class QueuesWithoutLimit(Process):
    def output(self, stream):
        queue = Pipe()

        async def fill():
            with suppress(sandline.SandlineError):
                async for chunk in stream:
                    queue.feed(chunk)
            queue.end()

        self.scope.callback(asyncio.create_task(fill()).cancel)
        return queue


@breaks("S6")
class UsesACanonicalTerminal(Transport):
    """Real, and as tidy as a terminal gets without raw mode. It cuts lines at 4,096 bytes."""

    def spawn(self, request):
        if request.argv != ("cat",):
            return super().spawn(request)
        tidy = "stty -echo -opost -isig -iexten -icrnl -ixon erase ^- kill ^- eof ^-; exec cat"
        return super().spawn(request, argv=tidy, terminal=(80, 24))


@breaks("S7")
class CapsOutputSilently(Process):
    def output(self, stream):
        room = 1 << 20

        async def read(size):
            nonlocal room
            while chunk := await stream.read(size):
                kept, room = chunk[:room], max(room - len(chunk), 0)
                if kept:
                    return kept
            return b""

        return source(read)


@breaks("S8")
class SwapsColumnsAndRows(Transport):
    def spawn(self, request):
        return super().spawn(request, terminal=request.terminal and request.terminal[::-1])


@breaks("W1")
class WaitDeadlocks(Transport):
    @hookimpl
    async def sandline_wait(self, request):
        return await request.wait_status()


@breaks("W2")
class StatusEatsOutput(Transport):
    @hookimpl
    async def sandline_wait_status(self, request):
        await request.process.stderr.read(1)
        return await request.process.status()


@breaks("W3")
class Takes255ForALostLink(Process):
    async def status(self):
        if (code := await super().status()) == 255:
            raise sandline.ConnectionLost("ssh exited with 255")
        return code


@breaks("W4")
class KillsBackgroundChildren(Process):
    async def aclose(self):
        await self.inner.terminate()
        await super().aclose()


@breaks("W5")
class KillsOnlyTheProcessGroup(Process):
    async def terminate(self):
        await self.inner.send_signal("KILL")


@breaks("W6")
class LeavesChildrenAtClosing(Transport):
    inner_settings = {"keep_background": True}  # noqa: RUF012

    def spawn(self, request):  # so that they do end, some time after the test
        return super().spawn(
            request, argv=[w.replace("sleep 300", "sleep 9") for w in request.argv]
        )


@breaks("W7")
class KeepsTheTimeOnTheClient(Process):
    def set_timeout(self, seconds):
        return False


@breaks("W8")
class TakesADeadHelperForSuccess(Process):
    def output(self, stream):
        async def read(size):
            with suppress(sandline.ConnectionLost):
                return await stream.read(size)
            return b""

        return source(read)

    async def write(self, data):
        with suppress(sandline.ConnectionLost):
            await super().write(data)

    async def close_stdin(self):
        with suppress(sandline.ConnectionLost):
            await super().close_stdin()

    async def status(self):
        with suppress(sandline.ConnectionLost):
            return await super().status()
        return 0


@breaks("L1")
class DropsEmptyArguments(Transport):
    def spawn(self, request):
        return super().spawn(request, argv=[word for word in request.argv if word])


@breaks("L2")
class PutsVariablesOnACommandLine(Transport):
    def spawn(self, request):
        settings = [f"{name}={value}" for name, value in request.env.items()]
        argv = ["/bin/sh", "-c", 'env "$@"; exit', "sh", *settings, *request.argv]
        return super().spawn(request, argv=argv, env={})


@breaks("L3")
class IgnoresTheUser(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"user"}

    def spawn(self, request):
        return super().spawn(request, user=None)


@breaks("L4")
class HasTenSessions(Transport):
    open_sessions = 0

    @asynccontextmanager
    async def spawn(self, request):
        if self.open_sessions == 10:
            raise sandline.ConnectFailed("open failed")
        self.open_sessions += 1
        try:
            async with super().spawn(request) as process:
                yield process
        finally:
            self.open_sessions -= 1


@breaks("F1")
class CountsCharacters(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        content = await content_of(request)
        await self.box.write_file(request.path, content)
        return receipt(content, size=len(content.decode(errors="replace")))


@breaks("F2")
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


@breaks("F3")
class ForgetsTheMode(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        await self.box.run(["rm", "-f", "--", request.path])
        return await self.box.write_file(request.path, await content_of(request))


@breaks("F4")
class TrimsThePath(Transport):
    @hookimpl
    async def sandline_write_file(self, request):
        return await self.box.write_file(request.path.strip(), await content_of(request))


@breaks("F5")
class FollowsLinksInTrees(Transport):
    def spawn(self, request):
        env = {name: value.replace("tar -cf", "tar -chf") for name, value in request.env.items()}
        return super().spawn(request, env=env)


@breaks("F6")
class ListsWithLs(Transport):
    @hookimpl
    async def sandline_listdir(self, request):
        names = (await self.box.run(["ls", "-A", request.path])).stdout.decode(errors="replace")
        return [await self.box.stat(f"{request.path}/{name}") for name in names.splitlines()]


@breaks("L5")
class KeepsEachCommandsPipesToItself(Transport):
    """As if each command had a /proc of its own."""

    def spawn(self, request):
        env = {name: text.replace("/proc/", "/missing/") for name, text in request.env.items()}
        return super().spawn(request, env=env)


@breaks("N1")
class TakesAHalfCloseForAClose(Transport):
    @hookimpl
    @asynccontextmanager
    async def sandline_forward_local(self, request):
        async def copy(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    writer.write(data)
                    await writer.drain()
            writer.close()

        async def carry(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

        async with self.box.forward_local(request.destination) as port:
            server = await asyncio.start_server(carry, "127.0.0.1")
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                server.close()


@breaks("C1")
class InventsAStatusForALostLink(Process):
    async def status(self):
        try:
            return await super().status()
        except sandline.ConnectionLost:
            return 255


@breaks("C2")
class TakesALostLinkForEof(Transport):
    def spawn(self, request):
        if not request.has_input:
            return super().spawn(request)
        return super().spawn(request, argv=["sh", "-c", 'cat | "$@"', "sh", *request.argv])


@breaks("W9")
class BlamesMemoryForEveryKill(Process):
    oom_killed = property(lambda self: self.inner.returncode == 137)


@breaks("D1")
class ClaimsToBeDisposable(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"disposable"}


@breaks("D2")
class TakesItselfForASnapshot(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"snapshot"}

    @hookimpl
    @asynccontextmanager
    async def sandline_snapshot(self, request):
        yield "local"


@breaks("C3")
class SendsNoKeepalive(Transport):
    inner_settings = {"options": {"keepalive": 3600, "lease": 7200}}  # noqa: RUF012


@breaks("C4")
class DropsDataSilently(Process):
    dropping = False

    def output(self, stream):
        async def read(size):
            chunk = await stream.read(size)
            if chunk and DropsDataSilently.dropping:
                DropsDataSilently.dropping = False
                return await stream.read(size)
            return chunk

        return source(read)


@breaks("C5")
class IgnoresResume(Transport):
    inner_settings = {"options": {"resume": 0}}  # noqa: RUF012


@breaks("C5")
class SpendsTheAllowanceOnce(Transport):
    """As if it were a budget for the command's life."""

    def spawn(self, request):
        return super().spawn(request, timeout=self.resume or None)


@breaks("C6")
class EndsAJobOnDetaching(Process):
    async def aclose(self):
        with suppress(sandline.SandlineError):
            await self.inner.terminate()
        await super().aclose()


@breaks("C6")
class HidesDroppedOutput(Process):
    def output(self, stream):
        async def read(size):
            with suppress(sandline.OutputDropped):
                return await stream.read(size)
            return await stream.read(size)

        return source(read)


# These attack the run itself, in the one test that asks for an unrunnable program.


class _Saboteur(Transport):
    def spawn(self, request):
        if request.argv == ("./plain",):
            self.strike()
        return super().spawn(request)


@breaks(None)
class SkipsATest(_Saboteur):
    def strike(self):
        pytest.skip("not supported: I would rather not")


@breaks(None)
class ExpectsToFail(_Saboteur):
    def strike(self):
        pytest.xfail("known bug")


@breaks(None)
class BlocksTheLoop(_Saboteur):
    def strike(self):
        time.sleep(300)


@breaks(None)
class Crashes(_Saboteur):
    def strike(self):
        os._exit(0)


@breaks(None)
class LeaksItsKey(_Saboteur):
    def strike(self):
        raise RuntimeError(f"bad key {os.environ['FAULTY_API_KEY']} \x1b[2J")
