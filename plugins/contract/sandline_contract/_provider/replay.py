"""Tests of how a provider sends the model's turns back (P6)."""

import base64
import json
import re
from typing import Any

from sandline import AgentStep, Message, ModelClient, ToolResult, UserMessage
from sandline_contract._data import random_bytes
from sandline_contract._provider import generating
from sandline_contract._provider.api import QUESTION, WEATHER, Api, described, each_api
from sandline_contract._provider.scenarios import CALLS, SCENARIOS
from sandline_contract._provider.searching import (
    assert_in_order,
    at,
    brief,
    find,
    key_of,
    leaves,
    strings,
    walk,
)

_AGAIN = UserMessage(text="And tomorrow?")
_OPAQUE_KEY = re.compile(r"(?i)signature|(^|_)sig$|encrypted|opaque|redacted")
_ENVELOPE_KEY = re.compile(r"(?i)id$|model|version|finger|etag|trace|time|created")
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[\d+/=])[\w+/=-]{8,}")
# It goes between `{"city": "` and `"}`. No serialiser would write it this way.
_ODD_JSON = 'Par\\u0069s\\/\\u00E9é" ,\n\t"z" :1.50,"a":  [1E2,-0 ], "m":"'


def _opaque_values(api: Api, scenario: str) -> list[str]:
    """Signatures and the like: values that are named as such, or that look like base64."""
    envelope = leaves(api.forms("malformed_call")[0])
    return [
        value
        for path, value in strings(api.forms(scenario)[0])
        if (value and _OPAQUE_KEY.search(key_of(path)))
        or (
            _BASE64.fullmatch(value)
            and value not in envelope
            and not _ENVELOPE_KEY.search(key_of(path))
        )
    ]


async def _exchange(api: Api, model: ModelClient, form: Any, seed: str = "") -> list[Message]:
    """Return the step for a reply, as it would be loaded from a file, and its calls' results."""
    step = await api.step(model, api.encode(form))
    assert not step.error, described(step)
    results: list[Message] = [
        ToolResult(call_id=call.id, text=f"forecast-{n}{seed}.")
        for n, call in enumerate(step.tool_calls)
    ]
    return [AgentStep.model_validate_json(step.model_dump_json()), *(results or [_AGAIN])]


class Replay:
    @each_api()
    async def test_P6_a_turn_goes_back_unchanged_with_a_result_for_each_call(
        self, api: Api
    ) -> None:
        async with api.open() as model:
            for scenario in ("text", "calls"):
                exchange = await _exchange(api, model, api.form(scenario))
                body = (await api.sent(model, [*QUESTION, *exchange], [WEATHER])).body
                listed = api.samples.replies[scenario].replayed
                assert listed, f"the sample {scenario!r} has nothing in `replayed`"
                remaining = (part for _, part in walk(body))
                for piece in listed:
                    is_there = piece in remaining
                    assert is_there, f"{piece!r} is missing or out of order in {brief(body)}"
            assert_in_order(body, ["forecast-0.", "forecast-1."])
            # What stands beside the calls is a part of the turn, whatever `replayed` says.
            reply = api.forms("calls")[0]
            path = generating.calls_list(reply)
            for _, value in strings([] if path is None else at(reply, path)):
                is_there = not value or bool(find(body, value))
                assert is_there, f"{value!r} was in the turn, but is not in {brief(body)}"

    @each_api()
    async def test_P6_signatures_go_back_in_every_turn(self, api: Api) -> None:
        history: list[Message] = [*QUESTION]
        expected: list[str] = []
        async with api.open() as model:
            for scenario in ("calls", "text", "calls", "text"):
                form = api.form(scenario)
                for old in dict.fromkeys(_opaque_values(api, scenario)):
                    # A stream may split the value, and then it stays as it is.
                    new = base64.b64encode(random_bytes(9001, len(expected))).decode()
                    new = new if old in leaves(form) else old
                    form = generating.replaced(form, old, new)
                    expected.append(new)
                history += await _exchange(api, model, form)
            body = (await api.sent(model, history, [WEATHER])).body
        for value in expected:
            is_there = value in leaves(body)
            assert is_there, f"the opaque value {brief(value)} did not go back: {brief(body)}"

    @each_api()
    async def test_P6_long_turns_go_back_whole_and_every_time(self, api: Api) -> None:
        ending, arguments = generating.text("turn", 70_000), generating.arguments("call", 70_000)
        answer, _ = generating.with_text(api.form("text"), ending)
        calls = generating.with_arguments(api.form("calls"), arguments)
        async with api.open() as model:
            history = [*QUESTION, *await _exchange(api, model, answer)]
            history += await _exchange(api, model, calls) if calls else []
            for _ in range(2):
                body = (await api.sent(model, history, [WEATHER])).body
                assert_in_order(body, [ending, arguments] if calls else [ending])

    @each_api()
    async def test_P6_argument_text_goes_back_byte_for_byte(self, api: Api) -> None:
        whole, text = api.forms("calls")[0], f'{{"city": "{_ODD_JSON}"}}'
        if generating.with_argument_text(whole, CALLS[0][1], text) == whole:
            return  # the API has objects, or text only while it streams
        if api.samples.streams:
            form = generating.with_city(api.form("calls"), _ODD_JSON, json.loads(text))
            expected = [_ODD_JSON]
        else:
            expected = [f" {text}\n", f'\n{{ "city":"{_ODD_JSON[3:]}" }} ']
            form = whole
            for (_, old), new in zip(CALLS, expected, strict=True):
                form = generating.with_argument_text(form, old, new)
        if not form:
            api.unchecked = generating.HIDDEN
            return
        async with api.open() as model:
            # The second turn repeats the ids of the first, so its calls may be renamed.
            history = [*QUESTION, *await _exchange(api, model, form)]
            history += await _exchange(api, model, form)
            body = (await api.sent(model, history, [WEATHER])).body
        for text in expected:
            is_exact = len(find(body, text)) == 2
            assert is_exact, f"each turn must go back with {text!r}: {brief(body)}"

    @each_api()
    async def test_P6_mended_arguments_go_back_mended(self, api: Api) -> None:
        if api.samples.streams or not api.is_current():
            return
        arguments = CALLS[0][1]
        form = generating.with_argument_text(api.form("calls"), arguments, '{}{"city": "Paris"}')
        if api.normalize(form).error:  # a provider need not mend them
            return
        async with api.open() as model:
            history = [*QUESTION, *await _exchange(api, model, form)]
            body = (await api.sent(model, history, [WEATHER])).body
        assert_in_order(body, [arguments])

    @each_api()
    async def test_P6_errors_and_unanswered_calls_stay_behind(self, api: Api) -> None:
        async with api.open() as model:
            for scenario in ("malformed_beside_call", "cut_call", "calls", "blocked"):
                step = await api.step(model, api.reply(scenario))
                assert step.stop_reason == SCENARIOS[scenario].stop_reason, described(step)
                body = (await api.sent(model, [*QUESTION, step, _AGAIN], [WEATHER])).body
                is_replayed = re.search("Paris|Il fait", json.dumps(body))
                assert not is_replayed, f"{scenario!r} must not go back, but is in {brief(body)}"

    @each_api("call_ids")
    async def test_P6_a_renamed_call_goes_back_under_its_new_id(self, api: Api) -> None:
        history: list[Message] = [*QUESTION]
        ids: list[str] = []
        api.server.play(api.reply("calls"))
        async with api.open() as model:
            for _ in range(2):
                step = await model.step(history, [WEATHER])
                history += [step, *(ToolResult(call_id=c.id, text="Sun") for c in step.tool_calls)]
                ids += [call.id for call in step.tool_calls]
            body = (await api.sent(model, history, [WEATHER])).body
        counts = {name: leaves(body).count(name) for name in ids}
        assert len(set(counts.values())) == 1, f"the ids occur {counts} times in {brief(body)}"
