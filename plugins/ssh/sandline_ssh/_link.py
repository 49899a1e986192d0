"""Lets `sandline certify` break SSH connections, with a loopback proxy before the first host."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from sandline.plugin import Target
from sandline_contract import FaultProxy, Subject  # only certify imports this module
from sandline_ssh._config.host import route_to
from sandline_ssh._config.settings import Address
from sandline_ssh._options import SshOptions


@contextmanager
def breakable(subject: Subject) -> Iterator[Subject]:
    target, query = Target.parse(subject.target)
    options = SshOptions.model_validate(query | dict(subject.options))
    first = route_to(Address(target.host or "", target.port, target.user), options)[0]
    if subject.via or options.connect_to or first.proxy_command:
        yield subject  # already routed another way, so the proxy cannot be inserted
        return
    with FaultProxy(first.port, host=first.host) as proxy:
        rerouted = {**subject.options, "connect_to": f"127.0.0.1:{proxy.port}"}
        yield dataclasses.replace(subject, options=rerouted, link=proxy)
