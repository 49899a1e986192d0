"""Tests of token counts (P7)."""

from typing import Any

from sandline_contract._provider.api import Api, described, each_api
from sandline_contract._provider.scenarios import SCENARIOS
from sandline_contract._provider.searching import brief, leaves, rewrite

_PARTS = {"cached_tokens": 40, "reasoning_tokens": 10}


def _count(part: Any) -> int | None:
    """The token count that `part` may be. Smaller numbers are indexes, and larger ones times."""
    is_number = type(part) is int or (isinstance(part, str) and part.isdecimal())
    return int(part) if is_number and 5 <= int(part) <= 130 else None


def _counts(reply: Any) -> set[int]:
    return set(filter(None, map(_count, leaves(reply))))


def _scaled(reply: Any, factor: int) -> Any:
    def scale(key: str, part: Any) -> Any:
        count = _count(part)
        return type(part)(count * factor) if count and "index" not in key.lower() else part

    return rewrite(reply, scale)


def _with_zero(reply: Any, count: int) -> Any:
    return rewrite(reply, lambda _, part: type(part)(0) if _count(part) == count else part)


def _without(reply: Any, count: int) -> Any:
    def drop(key: str, part: Any) -> Any:
        is_object = isinstance(part, dict)
        return {k: v for k, v in part.items() if _count(v) != count} if is_object else part

    return rewrite(reply, drop)


def _check(api: Api, reply: Any, factor: int) -> None:
    usage = api.normalize(reply).usage
    report = f"got {usage!r} from {brief(reply)}"
    assert (usage.input_tokens, usage.output_tokens) == (100 * factor, 30 * factor), report
    stated = _counts(api.forms("text")[0])
    for name, count in _PARTS.items():
        allowed = [count * factor] if count in stated else [count * factor, None]
        assert getattr(usage, name) in allowed, f"{name} is wrong: {report}"
    assert usage.cache_write_tokens in (None, *filter(None, leaves(reply))), report


class Counts:
    @each_api()
    async def test_P7_usage_includes_cache_and_reasoning(self, api: Api) -> None:
        for factor in (1, 7, 104_729):
            for form in api.forms("text") + api.forms("calls"):
                _check(api, _scaled(form, factor), factor)

    @each_api()
    async def test_P7_a_reply_that_is_no_answer_has_its_usage_too(self, api: Api) -> None:
        stated = _counts(api.forms("text")[0])
        for scenario, needs in SCENARIOS.items():
            if needs.whole and stated <= _counts(api.forms(scenario)[0]):
                for form in api.forms(scenario):
                    _check(api, form, 1)

    @each_api()
    async def test_P7_a_count_of_zero_is_zero(self, api: Api) -> None:
        body = api.forms("text")[0]
        for name, count in _PARTS.items():
            if count in _counts(body):
                usage = api.normalize(_with_zero(body, count)).usage
                assert getattr(usage, name) == 0, f"{name} is 0 in the reply, but got {usage!r}"

    @each_api()
    async def test_P7_unknown_usage_is_none(self, api: Api) -> None:
        for step in map(api.normalize, api.forms("no_usage") + api.forms("error_body")):
            assert set(step.usage.model_dump().values()) == {None}, described(step)

    @each_api()
    async def test_P7_a_count_that_is_left_out_is_not_zero(self, api: Api) -> None:
        if api.samples.omits_zeros or not api.is_current():
            return
        for name, count in _PARTS.items():
            reply = _without(api.forms("text")[0], count)
            usage = api.normalize(reply).usage
            assert getattr(usage, name) in (None, count), f"got {usage!r} from {brief(reply)}"
