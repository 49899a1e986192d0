"""Inspect's own conformance suite for sandboxes, unchanged."""

from pathlib import Path

import pytest
import pytest_asyncio
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from tests.inspect.support import sample
from tests.support import containers
from tests.support.programs import need

assert len(self_check.__all__) == 50, "Inspect's suite has changed; update docs/inspect.md"

pytestmark = pytest.mark.asyncio(loop_scope="module")
shared = pytest_asyncio.fixture(scope="module", loop_scope="module")

_ADD_AN_ACCOUNT = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
_WHAT_ADDUSER_NEEDS = """
mkdir /etc/skel /etc/pam.d
printf '%s required pam_rootok.so\\n' auth account >/etc/pam.d/chfn
"""


@shared
async def sshd(server):
    async with sample(server.target()) as environment:
        yield environment


@shared
async def container():
    """With this machine's programs, for adduser; and not as root, whom no file's mode stops."""
    need("adduser")
    places = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
    volumes = [f"--volume={place}:{place}:ro" for place in places if Path(place).exists()]
    with containers.podman() as podman, podman.container(*volumes) as name:
        podman("exec", name, "sh", "-ec", _WHAT_ADDUSER_NEEDS)
        async with sample(podman.target(name, user="nobody")) as environment:
            yield environment


@shared
async def namespace():
    need("bwrap")
    async with sample("namespace:") as environment:
        yield environment


@pytest.fixture(scope="module", params=["sshd", "container", "namespace"])
def kind(request):
    return request.param


@pytest.fixture
def sandbox_env(kind, request):
    need("ps")  # without it, the checks for surviving processes would pass unseen
    if kind != "container" and request.node.originalname in _ADD_AN_ACCOUNT:
        reason = "it adds an account as root, whom an ordinary user cannot become"
        request.applymarker(
            pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True)
        )
    return request.getfixturevalue(kind)
