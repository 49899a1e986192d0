"""What a sandbox does when it runs short of something, or a command destroys what it can.

The Python launcher must give the right result. Where the sh launcher cannot, it may raise instead.
"""

from contextlib import ExitStack

import pytest

from tests.pressure.support import Container


@pytest.fixture(params=["python", "sh"])
def launcher(request):
    return request.param


@pytest.fixture
def debian(docker, launcher):
    """Starts a container of its own for the test. The arguments are flags for `docker run`."""
    with ExitStack() as stack:

        def start(*flags):
            name = stack.enter_context(docker.debian_container("--pids-limit=100", *flags))
            return Container(docker, name, launcher)

        yield start
