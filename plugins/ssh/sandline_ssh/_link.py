"""How `sandline certify` breaks an SSH link: a proxy on loopback, in front of the first hop."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from sandline.plugin import Target
from sandline_contract import FaultProxy, Subject  # only certify imports this module
from sandline_ssh._config import Address
from sandline_ssh._dial import route_to
from sandline_ssh._options import SshOptions


@contextmanager
def breakable(subject: Subject) -> Iterator[Subject]:
    target, query = Target.parse(subject.target)
    options = SshOptions.model_validate(query | dict(subject.options))
    first = route_to(Address(target.host or "", target.port, target.user), options)[0]
    if subject.via or options.connect_to or first.get("ProxyCommand"):
        yield subject  # the connection is not ours to reroute
        return
    with FaultProxy(first.port, host=first.host) as proxy:
        rerouted = {**subject.options, "connect_to": f"127.0.0.1:{proxy.port}"}
        yield dataclasses.replace(subject, options=rerouted, link=proxy)
