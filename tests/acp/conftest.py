import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import daytona, sshd
from tests.support.programs import python_directories


@pytest.fixture
def sdk_agent():
    return [sys.executable, str(Path(__file__).with_name("sdk_agent.py"))]


@pytest.fixture
def target(request, tmp_path):
    """A sandbox in `tmp_path` that can run this machine's programs, by the transport's name."""
    name = request.param
    with ExitStack() as stack:
        if name == "ssh":
            user = "root-dash" if sshd.IS_ROOT else "dash"
            yield request.getfixturevalue("server").target(user, path=tmp_path)
        elif name.startswith("daytona-"):
            service = stack.enter_context(daytona.stand_in())
            yield service.target(name.removeprefix("daytona-"), path=tmp_path)
        elif name == "namespace":
            places = {*python_directories(), str(Path(__file__).parent)}
            yield f"namespace:{tmp_path}?" + "&".join(f"mount={quote(p)}" for p in places)
        else:
            yield f"{name}:{tmp_path}"
