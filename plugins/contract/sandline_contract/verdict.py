"""A pytest plugin that makes your own run of the suite as strict as `sandline certify`.

Enable it with `pytest -p sandline_contract.verdict`. The run then also fails if a required test was
skipped, deselected, overridden or marked as expected to fail.
"""

import shlex
from collections import defaultdict
from typing import Any

import pytest

from sandline_contract._certify.certificate import Check
from sandline_contract._certify.judging import is_certified, judge
from sandline_contract._certify.recorder import Recorder, identify, suite_of
from sandline_contract._certify.table import table
from sandline_contract._certify.verdicts import verdict

__all__: list[str] = []


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("numprocesses", default=None):
        raise pytest.UsageError(
            "sandline_contract.verdict needs all tests in one process; leave out -n"
        )
    if not __debug__:
        raise pytest.UsageError("python -O removes the suite's assertions; unset PYTHONOPTIMIZE")
    config.pluginmanager.register(runs := _Verdict())
    config.pluginmanager.register(Recorder(runs.record))


class _Verdict:
    def __init__(self) -> None:
        self._runs: dict[tuple[str, type], dict[str, Check]] = defaultdict(dict)

    def _run_of(self, item: pytest.Item) -> dict[str, Check] | None:
        """Return the results of the run that `item` belongs to, or None if it is in no suite.

        Each combination of a test class and fixture parameters is a run with its own verdict.
        """
        if (suite := suite_of(item)) and isinstance(item, pytest.Function):
            owner = item.nodeid.removesuffix(f"::{item.name}")
            return self._runs[f"{owner} {identify(item, suite)[1]}".strip(), suite]
        return None

    def record(self, item: pytest.Item, check: Check) -> None:
        if (run := self._run_of(item)) is not None:
            run[check.test] = check

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._run_of(item)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        verdicts = [is_certified(judge(suite, run)) for (_, suite), run in self._runs.items()]
        if not (verdicts and all(verdicts)):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._runs:
            terminalreporter.section("not certified: no contract suite was collected")
        for (name, suite), run in self._runs.items():
            guarantees = judge(suite, run)
            terminalreporter.section(f"{name}: {verdict(is_certified(guarantees), guarantees)}")
            terminalreporter.write_line(
                table(guarantees, lambda test: f"pytest -k {shlex.quote(test)}")
            )
