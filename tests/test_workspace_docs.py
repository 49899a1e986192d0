"""The examples of docs/workspace.md."""

import sys
from urllib.parse import quote, urlsplit

import pytest

from tests import test_docs
from tests.support.chat import OpenAI
from tests.support.containers import IMAGE
from tests.support.programs import need, python_directories

SESSION, LISTING, WEB_SERVER, AGENT = test_docs.examples("docs/workspace.md")


@pytest.mark.parametrize("example", [SESSION, LISTING], ids=["session", "listing"])
def test_a_local_example(example, tmp_path):
    test_docs.test_an_example_runs(example, tmp_path)


@pytest.mark.slow
def test_a_web_server_in_an_offline_container(docker, tmp_path, monkeypatch):
    for name, value in (docker.variables | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    test_docs.test_an_example_runs(WEB_SERVER.replace("=busybox", f"={IMAGE}"), tmp_path)


@pytest.mark.slow
def test_an_agent_in_an_offline_namespace_reaches_its_model(tmp_path):
    need("bwrap")
    agent = test_docs.ROOT / "tests/acp/sdk_agent.py"
    mounts = "&".join(f"mount={quote(place)}" for place in {*python_directories(), str(agent)})
    with OpenAI(OpenAI.says("Hello")) as endpoint:
        example = (
            AGENT.replace('"namespace:"', repr(f"namespace:?{mounts}"))
            .replace("11434", str(urlsplit(endpoint.url).port))
            .replace('["my-agent"]', repr([sys.executable, str(agent)]))
            .replace('"Say hello"', '"/ask_model"')
        )
        test_docs.test_an_example_runs(example + '    assert result.answer == "Hello"', tmp_path)
