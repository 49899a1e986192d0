"""The two kinds of skip that do not prevent certification.

Only the suite's own tests skip in these ways. If a test is skipped in any other way, for example
by the plugin under test, the plugin is not certified.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NoReturn

import pytest

SkipStatus = Literal["not supported", "not checked"]

PROPERTY = "sandline_excuse"


class _AllowedSkip(BaseException):
    def __init__(self, status: SkipStatus, reason: str) -> None:
        self.status, self.reason = status, reason


def not_supported(reason: str) -> NoReturn:
    """Skip the test, because it needs a feature that the plugin does not declare."""
    raise _AllowedSkip("not supported", reason)


def not_checked(reason: str) -> NoReturn:
    """Skip the test, because the suite has no way to check a guarantee that does apply."""
    raise _AllowedSkip("not checked", reason)


@contextmanager
def allowing_skips(request: pytest.FixtureRequest) -> Iterator[None]:
    """Turn `not_supported` and `not_checked` into pytest skips, tagged for the `Recorder`."""
    try:
        yield
    except _AllowedSkip as skip:
        request.node.user_properties.append((PROPERTY, [skip.status, skip.reason]))
        pytest.skip(f"{skip.status}: {skip.reason}")
