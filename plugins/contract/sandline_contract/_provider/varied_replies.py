"""Tests of normalising, on copies of the samples with other arguments, words and errors."""

import json
from typing import Any

from sandline_contract._provider import generating
from sandline_contract._provider.api import Api, described, each_api
from sandline_contract._provider.scenarios import CALLS
from sandline_contract._provider.searching import brief, key_of, rewrite, strings

# Each goes between `{"city": "` and `"}`.
_BROKEN_INSIDE = [
    *("Paris\\", 'Paris", "a": {"b": "', 'Paris", "a": ["', 'Paris"} {"city": "Rome', 'Pa"ris'),
    *('Paris", "a": [1,], "b": "', 'Paris", \'a\': 1, "b": "', 'Paris", a: 1, "b": "'),
    *('Paris", "a": True, "b": "', 'Paris", "a": NaN, "b": "', "Pa\nris", "Pa\\qris", "\\ud83d"),
]
_BROKEN_WHOLE = [
    *('{"city": "Paris', '{"city": "Paris"', '{"city": "Paris",}', '{"city":', "{", "Paris"),
    *("{'city': 'Paris'}", '```json\n{"city": "Paris"}\n```', '{"city": "Paris"}}'),
    *('["Paris"]', '[{"city": "Paris"}]', '"Paris"', "7", "true"),
]
_NOT_OBJECTS = [["Paris"], 7, '{"city": "Paris', {"city": float("nan")}]


def _finish_keys(api: Api, scenario: str) -> set[str]:
    """The names of the fields in which a sample has its finish reason."""
    word = api.samples.replies[scenario].finish_reason
    return {key_of(path) for path, piece in strings(api.forms(scenario)) if piece == word}


def _with_finish(api: Api, scenario: str, word: str) -> list[Any]:
    old, keys = api.samples.replies[scenario].finish_reason, _finish_keys(api, "unknown_finish")
    pairs = [
        (form, rewrite(form, lambda key, part: word if key in keys and part == old else part))
        for form in api.forms(scenario)
    ]
    return [changed for form, changed in pairs if changed != form]


class VariedReplies:
    @each_api()
    async def test_P1_broken_arguments_are_never_mended(self, api: Api) -> None:
        body, stream = api.forms("calls")
        broken = [
            generating.with_city(form, inside, _NOT_OBJECTS[n % len(_NOT_OBJECTS)])
            for form in (body, stream)
            for n, inside in enumerate(_BROKEN_INSIDE)
        ]
        broken += [
            generating.with_argument_text(body, call[1], t) for call in CALLS for t in _BROKEN_WHOLE
        ]
        if not (replies := [reply for reply in broken if reply not in (None, body)]):
            api.unchecked = generating.HIDDEN
        for reply in replies:
            step = api.normalize(reply)
            assert step.stop_reason == "malformed_tool_call", (
                f"sent {brief(reply)}, and got {described(step)}"
            )

    @each_api()
    async def test_P2_arguments_arrive_exact(self, api: Api) -> None:
        for size in (0, generating.LONG_OUTPUT):
            arguments = generating.arguments("exact", size)
            replies = [generating.with_arguments(form, arguments) for form in api.forms("calls")]
            if not any(replies):
                api.unchecked = generating.HIDDEN
            for step in map(api.normalize, filter(None, replies)):
                # As JSON, because Python takes False for 0.
                got = json.dumps([call.arguments for call in step.tool_calls], sort_keys=True)
                is_exact = got == json.dumps([arguments, CALLS[1][1]], sort_keys=True)
                assert is_exact, f"sent the arguments {brief(arguments)}, and got {described(step)}"

    @each_api()
    async def test_P2_every_call_is_offered_under_its_own_name(self, api: Api) -> None:
        name = generating.tool(0).name
        for form in api.forms("calls"):
            renamed = rewrite(form, lambda _, part: name if part == "weather" else part)
            names = [call.name for call in api.normalize(renamed).tool_calls]
            assert renamed == form or names == [name, name]
        if many := generating.with_many_calls(api.forms("calls")[0], 150):
            cities = [call.arguments.get("city") for call in api.normalize(many).tool_calls]
            assert cities == ["Paris", "Tōkyō", *(f"Paris {n}" for n in range(150))]
            twice = generating.replaced(many, 'Paris 1"', 'Paris 0"')
            twice = rewrite(twice, lambda _, part: "Paris 0" if part == "Paris 1" else part)
            count = len(api.normalize(twice).tool_calls)
            assert count == 152, "a call was dropped because another has the same arguments"

    @each_api()
    async def test_P2_complete_calls_with_a_bad_finish_are_not_offered(self, api: Api) -> None:
        words = ["something_new"]
        for scenario in ("length", "blocked"):
            word = api.samples.replies[scenario].finish_reason
            is_bad = word not in (api.samples.replies[s].finish_reason for s in ("text", "calls"))
            if (
                word
                and is_bad
                and _finish_keys(api, scenario) & _finish_keys(api, "unknown_finish")
            ):
                words.append(word)
        for reply in (reply for word in words for reply in _with_finish(api, "calls", word)):
            step = api.normalize(reply)
            assert not step.tool_calls, f"sent {brief(reply)}, and got {described(step)}"

    @each_api()
    async def test_P3_any_unknown_word_is_kept_and_is_an_error(self, api: Api) -> None:
        normal = api.samples.replies["text"].finish_reason
        for word in (generating.word(3), "Not-Yet.Known", f"{normal}_early", f"not_{normal}"):
            if not (replies := _with_finish(api, "unknown_finish", word)):
                api.unchecked = "the suite cannot find the finish reason of 'unknown_finish'"
            for step in map(api.normalize, replies):
                assert (step.stop_reason, step.finish_reason) == ("error", word)

    @each_api()
    async def test_P4_any_error_says_why(self, api: Api) -> None:
        overflow = "The prompt is too long for this model"
        for message, reason in ((generating.word(4), "error"), (overflow, "context_overflow")):
            for form in api.forms("error_body") + api.forms("error_in_stream"):
                step = api.normalize(generating.replaced(form, "Out of order", message))
                assert step.stop_reason == reason, described(step)
                assert message in (step.error or ""), described(step)

    @each_api()
    async def test_P4_a_normal_finish_does_not_undo_an_error(self, api: Api) -> None:
        stream = api.forms("error_in_stream")[-1] + api.forms("text")[-1][-2:]
        step = api.normalize(stream)
        assert step.error, f"sent {brief(stream)}, and got {described(step)}"
