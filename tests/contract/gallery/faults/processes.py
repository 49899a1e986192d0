"""Faults in starting, awaiting and killing commands."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress

import sandline
from sandline.plugin import hookimpl
from tests.contract.gallery.honest import Process, Transport, breaks, source


@breaks("W1_waiting")
class WaitDeadlocks(Transport):
    @hookimpl
    async def sandline_wait(self, request):
        return await request.wait_status()


@breaks("W2_wait_status_leaves")
class StatusEatsOutput(Transport):
    @hookimpl
    async def sandline_wait_status(self, request):
        await request.process.stderr.read(1)
        return await request.process.status()


@breaks("W3_exit_codes_are")
class Takes255ForALostLink(Process):
    async def status(self):
        if (code := await super().status()) == 255:
            raise sandline.ConnectionLost("ssh exited with 255")
        return code


@breaks("W4_a_call_does")
class KillsBackgroundChildren(Process):
    async def aclose(self):
        await self.inner.terminate()
        await super().aclose()


@breaks("W5_cancellation_ends_the")
class KillsOnlyTheProcessGroup(Process):
    async def terminate(self):
        await self.inner.send_signal("KILL")


@breaks("W6_closing_leaves_no")
class LeavesChildrenAtClosing(Transport):
    inner_settings = {"keep_background": True}  # noqa: RUF012

    def spawn(self, request):  # so that they do end, some time after the test
        return super().spawn(
            request, argv=[w.replace("sleep 300", "sleep 9") for w in request.argv]
        )


@breaks("W7_a_blocked_client")
class KeepsTheTimeOnTheClient(Process):
    def set_timeout(self, seconds):
        return False


@breaks("W8_a_command_that")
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


@breaks("L1_arguments_arrive_exact")
class DropsEmptyArguments(Transport):
    def spawn(self, request):
        return super().spawn(request, argv=[word for word in request.argv if word])


@breaks("L2_a_secret_is")
class PutsVariablesOnACommandLine(Transport):
    def spawn(self, request):
        settings = [f"{name}={value}" for name, value in request.env.items()]
        argv = ["/bin/sh", "-c", 'env "$@"; exit', "sh", *settings, *request.argv]
        return super().spawn(request, argv=argv, env={})


@breaks("L3_commands")
class IgnoresTheUser(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities |= {"user"}

    def spawn(self, request):
        return super().spawn(request, user=None)


@breaks("L4_concurrent_commands_neither")
class HasTenSessions(Transport):
    limit, open_sessions = 10, 0

    @asynccontextmanager
    async def spawn(self, request):
        if self.open_sessions == self.limit:
            raise sandline.ConnectFailed("open failed")
        self.open_sessions += 1
        try:
            async with super().spawn(request) as process:
                yield process
        finally:
            self.open_sessions -= 1


@breaks("L5_a_cancellation_ends")
class KeepsEachCommandsPipesToItself(Transport):
    """As if each command had a /proc of its own."""

    def spawn(self, request):
        env = {name: text.replace("/proc/", "/missing/") for name, text in request.env.items()}
        return super().spawn(request, env=env)


@breaks("W9_another_kill_is")
class BlamesMemoryForEveryKill(Process):
    oom_killed = property(lambda self: self.inner.returncode == 137)


@breaks("W3_a_command_may_be_quiet")
class CutsCommandsAtAMinute(Process):
    async def status(self):
        with suppress(TimeoutError):
            return await asyncio.wait_for(super().status(), 60)
        await self.terminate()
        return await super().status()


@breaks("W3_a_sent_signal_reaches")
class IgnoresSignals(Process):
    async def send_signal(self, name):
        pass


@breaks("L4_hundreds")
class FailsAfter300Commands(Transport):
    started = 0

    def spawn(self, request):
        self.started += 1
        if self.started > 300:
            raise sandline.ConnectFailed("too many open files")
        return super().spawn(request)


@breaks("L4_a_crowd")
class FailsAt128Commands(HasTenSessions):
    limit = 127


@breaks("L1_the_directory")
class TidiesTheDirectory(Transport):
    def spawn(self, request):
        return super().spawn(request, cwd=request.cwd and os.path.normpath(request.cwd))


@breaks("L5_the_shell_starts")
class ExportsShellOptions(Transport):
    def spawn(self, request):
        return super().spawn(request, argv=["env", "SHELLOPTS=pipefail", *request.argv])
