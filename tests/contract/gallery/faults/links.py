"""Faults in links and jobs."""

from contextlib import suppress

import sandline
from tests.contract.gallery.honest import Process, Transport, breaks, source


@breaks("C1_a_cut_fails")
class InventsAStatusForALostLink(Process):
    async def status(self):
        try:
            return await super().status()
        except sandline.ConnectionLost:
            return 255


@breaks("C2_a_cut_is")
class TakesALostLinkForEof(Transport):
    def spawn(self, request):
        if not request.has_input:
            return super().spawn(request)
        return super().spawn(request, argv=["sh", "-c", 'cat | "$@"', "sh", *request.argv])


@breaks("C3_a_quiet_command")
class SendsNoKeepalive(Transport):
    inner_settings = {"options": {"keepalive": 3600, "lease": 7200}}  # noqa: RUF012


@breaks("C4_a_gap_raises")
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


@breaks("C5_a_command_goes")
class IgnoresResume(Transport):
    inner_settings = {"options": {"resume": 0}}  # noqa: RUF012


@breaks("C5_each_outage_has")
class SpendsTheAllowanceOnce(Transport):
    """As if it were a budget for the command's life."""

    def spawn(self, request):
        return super().spawn(request, timeout=self.resume or None)


@breaks("C6_detaching_leaves_a")
class EndsAJobOnDetaching(Process):
    async def aclose(self):
        with suppress(sandline.SandlineError):
            await self.inner.terminate()
        await super().aclose()


@breaks("C6_a_reader_is")
class HidesDroppedOutput(Process):
    def output(self, stream):
        async def read(size):
            with suppress(sandline.OutputDropped):
                return await stream.read(size)
            return await stream.read(size)

        return source(read)


@breaks("C1_a_link")
class HidesItsLink(Transport):
    def __init__(self, box):
        super().__init__(box)
        self.capabilities -= {"link", "resume"}


@breaks("C1_a_failed")
class RunsAFailedCommandAgain(Transport):
    def spawn(self, request):
        again = '"$@" && exit; s=$?; [ $s = 255 ] && exec "$@"; exit $s'
        return super().spawn(request, argv=["sh", "-c", again, "sh", *request.argv])
