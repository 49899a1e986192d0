"""The first thing that the launcher says on a connection."""

from __future__ import annotations

import os
from time import monotonic

from .protocol import MAX_REQUEST, Endpoint, pack
from .system import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .settings import Settings

_CAP_SETGID_AND_SETUID = 0xC0


def greet(
    descriptor: int,
    settings: Settings,
    resumed: Endpoint | None = None,
    killed_leftovers: bool = False,
) -> Endpoint:
    """Start the protocol on a connection, or carry on with `resumed`.

    The nonce goes first. The client takes what came before it for the output of start-up files.
    """
    facts = (resumed, os.getpid() == 1, os.isatty(descriptor), _can_switch_user(), killed_leftovers)
    endpoint = resumed or Endpoint(MAX_REQUEST, settings["message_limit"])
    endpoint.connect(settings["nonce"], pack(*[int(bool(f)) for f in facts], settings["directory"]))
    try:
        os.write(descriptor, b"".join([settings["nonce"], *endpoint.take_outgoing(monotonic())]))
    except OSError:  # the connection has broken already, which reading from it will show
        return endpoint
    return endpoint


def _can_switch_user() -> bool:
    """Root without these capabilities, as in a user namespace, cannot become anyone else."""
    effective = int(read("/proc/self/status").partition(b"CapEff:")[2].split()[0], 16)
    return os.geteuid() == 0 and effective & _CAP_SETGID_AND_SETUID == _CAP_SETGID_AND_SETUID
