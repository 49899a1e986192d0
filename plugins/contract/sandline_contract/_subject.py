"""How a plugin's author describes the sandbox under test to the suite."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field


class LinkControl:
    """Lets the suite break the connection to a sandbox.

    Subclass it and override the methods that you can. A test that needs one of the others is
    skipped, which does not prevent certification.
    """

    def cut(self) -> None:
        """Close every open connection now. New connections must still work."""
        raise NotImplementedError

    def cut_after(self, size: int) -> None:
        """Close every connection once the client has sent `size` more bytes."""
        raise NotImplementedError

    def cut_for(self, seconds: float) -> None:
        """Close every open connection now, and let no new one work for this long."""
        raise NotImplementedError

    def silence(self) -> None:
        """Discard all further data on the open connections, without closing them."""
        raise NotImplementedError

    def cut_when_idle(self, seconds: float) -> None:
        """From now on, close any connection that is idle for this long."""
        raise NotImplementedError

    def drop_message(self) -> None:
        """Drop one message of output, and keep the connection open.

        Override this only if the real connection can lose data in that way.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Subject:
    """A target to test, with the settings to connect to it and a way to break the connection."""

    target: str = field(repr=False)
    options: Mapping[str, object] = field(default_factory=dict, repr=False)
    """Options for `connect`. They must be JSON values, as some tests send them to a subprocess."""
    _: KW_ONLY
    via: str | None = field(default=None, repr=False)
    link: LinkControl | None = None
