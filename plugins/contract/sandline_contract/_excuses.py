"""The only two reasons for which a test may go unrun without costing the certificate.

The suite itself gives them. Any other skip, a plugin's included, means not certified.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NoReturn

import pytest

Excuse = Literal["not supported", "not checked"]

PROPERTY = "sandline_excuse"


class _Excused(BaseException):
    def __init__(self, excuse: Excuse, reason: str) -> None:
        self.excuse, self.reason = excuse, reason


def not_supported(reason: str) -> NoReturn:
    """The guarantee is about something that the plugin does not claim to have."""
    raise _Excused("not supported", reason)


def not_checked(reason: str) -> NoReturn:
    """The guarantee applies, but the suite lacks the means to try it."""
    raise _Excused("not checked", reason)


@contextmanager
def excusable(request: pytest.FixtureRequest) -> Iterator[None]:
    """Turn an excuse into a skip that the verdict can tell from any other."""
    try:
        yield
    except _Excused as excused:
        request.node.user_properties.append((PROPERTY, [excused.excuse, excused.reason]))
        pytest.skip(f"{excused.excuse}: {excused.reason}")
