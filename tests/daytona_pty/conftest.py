from importlib import import_module
from importlib.metadata import version

import pytest

from tests.support import daytona

APIS = ["v0"] if version("daytona").startswith("0.") else ["v2", "v0"]
# The plugin imports these on first use. If a test had patched a constant, they would keep it so.
for _api in APIS:
    import_module(f"sandline_daytona_pty._{_api}_client")


@pytest.fixture(scope="module")
def _running():
    with daytona.stand_in() as service:
        yield service


@pytest.fixture
def service(_running):
    _running.control("reset")
    return _running


@pytest.fixture(params=APIS)
def api(request):
    return request.param
