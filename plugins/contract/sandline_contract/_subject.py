"""What the suite is told about the sandbox under test."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field


class LinkControl:
    """A way to break a sandbox's link. A test that needs a method you leave out is skipped."""

    def cut(self) -> None:
        """Close every connection now. New ones still work."""
        raise NotImplementedError

    def cut_after(self, size: int) -> None:
        """Cut once the client has sent `size` more bytes."""
        raise NotImplementedError

    def silence(self) -> None:
        """Let the present connections carry nothing more, without closing them."""
        raise NotImplementedError

    def cut_when_idle(self, seconds: float) -> None:
        """From now on, close any connection that carries nothing for this long."""
        raise NotImplementedError

    def drop_message(self) -> None:
        """Lose one message of output and carry on. Only for links that can really do so."""
        raise NotImplementedError


@dataclass(frozen=True)
class Subject:
    """A target, with whatever else it takes to connect to it and to break its link."""

    target: str = field(repr=False)
    options: Mapping[str, object] = field(default_factory=dict, repr=False)
    """For `connect`. They must be JSON, since one test hands them to another process."""
    _: KW_ONLY
    via: str | None = field(default=None, repr=False)
    link: LinkControl | None = None
