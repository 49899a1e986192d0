"""Faulty transports, as `faulty:?fault=NAME&inner=TARGET`."""

import dataclasses
from contextlib import asynccontextmanager, contextmanager

import sandline
from sandline.plugin import Options, Target, hookimpl
from sandline_contract import FaultProxy
from tests.contract.gallery.faults.links import DropsDataSilently
from tests.contract.gallery.honest import FAULTS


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
    if "inner" not in query or query["fault"] == "HidesItsLink":
        yield subject
        return
    kind = LossyProxy if query["fault"] == "DropsDataSilently" else FaultProxy
    with kind(Target.parse(query["inner"])[0].port) as proxy:
        options = {"connect_to": f"127.0.0.1:{proxy.port}", "keepalive": 1}
        yield dataclasses.replace(subject, options=options, link=proxy)
