"""The stored result of a certification."""

from datetime import datetime
from typing import Literal

from sandline.plugin import Value

CONTRACT_VERSION = 2

Kind = Literal["transport", "provider"]
Tier = Literal["ordinary", "long"]
Status = Literal["held", "failed", "not supported", "not checked", "not run"]


class Check(Value):
    """The outcome of one test."""

    test: str
    status: Status
    detail: str = ""


class Guarantee(Value):
    id: str
    status: Status
    """`not run` means that a required test was skipped, left out, overridden or marked xfail."""
    checks: tuple[Check, ...]


class Certificate(Value):
    """What `sandline certify --json` writes. It omits the target's host, path and options."""

    version: Literal[1] = 1
    """The version of the certificate format."""
    certified: bool
    kind: Kind
    name: str
    """The transport's URL scheme, or the provider's name."""
    distribution: str
    plugin_version: str
    kernel_version: str
    suite_version: str
    contract_version: int
    issued: datetime
    tier: Tier = "ordinary"
    launcher: Literal["python", "sh"] | None = None
    """None for a provider, and for a transport that starts commands in its own way."""
    capabilities: tuple[str, ...] = ()
    """Those that the sandbox declares. The guarantees say whether each was found to work."""
    required: tuple[str, ...] = ()
    unmet: tuple[str, ...] = ()
    """Why the names in `required` refuse the certificate, if they do."""
    guarantees: tuple[Guarantee, ...]
