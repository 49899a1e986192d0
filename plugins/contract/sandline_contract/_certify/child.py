"""The child process in which `certify` runs the suite.

pytest loads this module both as the test file and as a plugin. The plugin reads a job as JSON from
stdin. It reports each test's start and outcome as a line of JSON, on the file descriptor that the
job gives in `events`.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.metadata import entry_points
from typing import Any

import pytest

from sandline_contract import LongTransportContract, ProviderContract, Subject, _rig
from sandline_contract._certify.certificate import Check
from sandline_contract._certify.judging import guarantee_of
from sandline_contract._certify.recorder import Recorder

# A link plugin reroutes the connection, so the other guarantees are checked without it.
_BREAK_THE_LINK = ("C1", "C2", "C3", "C4", "C5", "F2")


class TestTransport(LongTransportContract):
    @pytest.fixture
    def target(self, job: dict[str, Any], request: pytest.FixtureRequest) -> Iterator[Subject]:
        subject = Subject(job["target"], via=job["via"])
        link_plugins = entry_points(group="sandline.links", name=job["name"])
        with (
            next(iter(link_plugins)).load()(subject)
            if link_plugins and guarantee_of(request.node.name) in _BREAK_THE_LINK
            else nullcontext(subject) as made
        ):
            yield made


class TestProvider(ProviderContract):
    @pytest.fixture
    def provider(self, job: dict[str, Any]) -> str:
        return str(job["name"])


class _Reporter:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._events = os.fdopen(job["events"], "w", buffering=1)
        os.set_inheritable(job["events"], False)

    @pytest.fixture
    def job(self) -> dict[str, Any]:
        return self._job

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Function) -> None:
        seconds = self._job["timeout"] * getattr(item.function, "allowance", 1)
        print(json.dumps({"started": item.name, "seconds": seconds}), file=self._events)

    def record(self, item: pytest.Item, check: Check) -> None:
        print(json.dumps({"check": check.model_dump()}), file=self._events)


def pytest_configure(config: pytest.Config) -> None:
    job = json.load(sys.stdin)
    _rig.settings.hang_seconds = job["timeout"]
    _rig.settings.quiet_seconds = min(62, job["timeout"] / 2)
    _rig.settings.scratch_prefix = job["scratch_prefix"]
    config.pluginmanager.register(reporter := _Reporter(job))
    config.pluginmanager.register(Recorder(reporter.record))
