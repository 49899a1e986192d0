"""A pytest plugin that turns each contract test's reports into one `Check`."""

import inspect
import textwrap
from collections.abc import Callable, Generator
from typing import Any

import pytest

from sandline_contract import LongTransportContract, ProviderContract, TransportContract, _skips
from sandline_contract._certify.certificate import Check, Status
from sandline_contract._certify.judging import variants_of

_SUITES = (LongTransportContract, TransportContract, ProviderContract)
_LONGEST_DETAIL = 1500


def suite_of(item: pytest.Item) -> type | None:
    """Return the suite that requires this test, or None if it is not a contract test."""
    owner = getattr(item, "cls", None)
    if owner and isinstance(item, pytest.Function):
        for suite in _SUITES:
            if issubclass(owner, suite) and hasattr(suite, item.originalname):
                return suite
    return None


def identify(item: pytest.Function, suite: type) -> tuple[str, str]:
    """Return the test's name as `required_tests` gives it, and a label for its other parameters.

    The other parameters are those that the plugin's author added, for example on a fixture.
    """
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    own, _ = variants_of(suite, item.originalname)
    variant = f"[{parameters.pop(own)}]" if own in parameters else ""
    return item.originalname + variant, ", ".join(map(repr, parameters.values()))


class Recorder:
    def __init__(self, on_check: Callable[[pytest.Item, Check], None]) -> None:
        self._on_check = on_check
        self._outcome: tuple[Status, str] | None = None

    # This must be the outermost wrapper, so that it sees the report after xfail has changed it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (suite := suite_of(item)) and isinstance(item, pytest.Function):
            if call.when == "setup":
                self._outcome = None
            if call.when == "call" or not report.passed:
                outcome = _outcome(item, suite, call, report)
                if not self._outcome or self._outcome[0] == "held":
                    self._outcome = outcome
            if call.when == "teardown" and self._outcome:
                status, detail = self._outcome
                self._on_check(
                    item, Check(test=identify(item, suite)[0], status=status, detail=detail)
                )
        return report


def _outcome(
    item: pytest.Function, suite: type, call: pytest.CallInfo[None], report: pytest.TestReport
) -> tuple[Status, str]:
    if getattr(item.cls, item.originalname) is not getattr(suite, item.originalname):
        return "not run", "it was overridden"
    if hasattr(report, "wasxfail") or item.get_closest_marker("xfail"):
        return "not run", "it was expected to fail"
    if report.passed:
        return "held", ""
    if report.failed:
        return "failed", _explain(call.excinfo) if call.excinfo else str(report.longrepr)
    properties: dict[str, Any] = dict(item.user_properties)
    status, reason = properties.get(_skips.PROPERTY, ("not run", "it was skipped"))
    return status, reason


def _explain(failure: pytest.ExceptionInfo[BaseException]) -> str:
    """Describe a failure: the statement that failed, the last command, and the error."""
    lines = []
    for entry in failure.traceback:
        if entry.name.startswith("test_") and inspect.getmodule(entry.frame.code.raw):
            lines = ["at: " + " ".join(textwrap.dedent(str(entry.statement)).split())]
    error = failure.value
    lines += getattr(error, "__notes__", [])
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    message = str(error).split("\n +")[0]  # pytest's "+ where" lines repeat the values at length
    kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
    lines.append(f"got: {kind}{message}")
    return "\n".join(lines)[:_LONGEST_DETAIL]
