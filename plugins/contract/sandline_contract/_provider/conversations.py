"""Tests that a request carries the caller's messages and tools (P8)."""

import base64
import copy
import json
import re
from typing import Any

from sandline import (
    AgentStep,
    Message,
    SystemMessage,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from sandline_contract._provider import generating
from sandline_contract._provider.api import QUESTION, WEATHER, Api, each_api
from sandline_contract._provider.generating import LONG_INPUT, text, word
from sandline_contract._provider.searching import (
    assert_in_order,
    at,
    brief,
    find,
    leaves,
    strings,
)


def _assert_beside(body: Any, value: Any, own: str, labels: list[str]) -> None:
    """Check the nearest label to `value`. A result may have the tool's name in place of an id."""
    (path,) = find(body, value)
    near = {key for key in path if key in labels}
    for depth in reversed(range(len(path))):
        near = near or {leaf for leaf in leaves(at(body, path[:depth])) if leaf in labels}
    is_right = near <= {own, WEATHER.name}
    assert is_right, f"{brief(value)} belongs to {own!r}, but is sent with {near}: {brief(body)}"


class Conversations:
    @each_api()
    async def test_P8_system_text_and_prompts_are_sent_unchanged(self, api: Api) -> None:
        async with api.open() as model:
            for size in (0, LONG_INPUT):
                system, first, second = (text(f"{name} {size}", size) for name in "abc")
                messages = [UserMessage(text=first), UserMessage(text=second)]
                body = (await api.sent(model, [SystemMessage(text=system), *messages])).body
                assert_in_order(body, [system, first, second])
            body = (await api.sent(model, [UserMessage(text=word(0))] * 2)).body
            assert len(find(body, word(0))) == 2, "a repeated message must be sent twice"

    @each_api()
    async def test_P8_a_long_history_is_sent_whole_and_in_order(self, api: Api) -> None:
        async with api.open() as model:
            step = await api.step(model, api.reply("text"))
            texts = [word(f"history {n}") for n in range(260)]
            history: list[Message] = [SystemMessage(text=texts[0]), UserMessage(text=texts[1])]
            for prompt in texts[2:]:
                history += [step, UserMessage(text=prompt)]
            body = (await api.sent(model, history)).body
        sent = re.findall(r"[b-z]{12}", json.dumps(body))
        missing = set(texts) - set(sent)
        assert not missing, f"{len(missing)} of {len(texts)} messages were left out"
        assert_in_order(body, texts[::60] + texts[-2:])
        assert len(find(body, step.text[-1:])) == len(texts) - 2, "each step must be sent once"

    @each_api()
    async def test_P8_tools_are_sent_unchanged(self, api: Api) -> None:
        tools = [generating.tool(n, 0 if n else 100_000) for n in range(3)]
        tools[2:2] = [ToolSpec(name=word(n)) for n in range(130)]
        some, before = [*tools[:2], tools[-1]], copy.deepcopy(tools)
        async with api.open() as model:
            step = await api.step(model, api.reply("calls"))
            results = [ToolResult(call_id=call.id, text="Sun") for call in step.tool_calls]
            first = (await api.sent(model, QUESTION, tools)).body
            later = (await api.sent(model, [*QUESTION, step, *results], some)).body
        is_untouched = tools == before
        assert is_untouched, "the provider changed the caller's ToolSpec"
        for body in (first, later):
            names = [tool.name for tool in some]
            assert_in_order(body, [tool.description for tool in some])
            assert_in_order(body, [tool.parameters for tool in some])
            for tool in some:
                _assert_beside(body, tool.description, tool.name, names)
                _assert_beside(body, tool.parameters, tool.name, names)
        sent = json.dumps(first)
        assert not [tool.name for tool in tools if tool.name not in sent], "left out"

    @each_api()
    async def test_P8_each_result_is_sent_unchanged_beside_its_own_call(self, api: Api) -> None:
        many = not api.samples.streams and generating.with_many_calls(api.form("calls"), 18)
        async with api.open() as model:
            for form, size in ((api.form("calls"), LONG_INPUT), (many or api.form("calls"), 0)):
                step = await api.step(model, api.encode(form))
                ids = [call.id for call in step.tool_calls]
                results = [
                    ToolResult(call_id=name, text=text(f"result {n}", size), is_error=n % 3 == 1)
                    for n, name in enumerate(ids)
                ]
                before = [word("system"), QUESTION[0].text]
                history: list[Message] = [SystemMessage(text=before[0]), *QUESTION, step, *results]
                history.append(UserMessage(text=word("after")))
                body = (await api.sent(model, history, [WEATHER])).body
                assert_in_order(body, [*before, *(r.text for r in results), word("after")])
                for result in results:
                    _assert_beside(body, result.text, result.call_id, [*ids, WEATHER.name])
                    is_invented = leaves(body).count(result.call_id) == 1
                    is_invented &= result.call_id not in leaves(form)
                    assert not is_invented, f"no call has the id {result.call_id!r}: {brief(body)}"

    @each_api()
    async def test_P8_results_stay_with_their_own_step_even_if_empty(self, api: Api) -> None:
        history: list[Message] = [*QUESTION]
        expected: list[str] = []
        async with api.open() as model:
            for number in range(7):
                city = {"city": word(f"city {number}")}
                form = generating.with_arguments(api.form("calls"), city)
                api.server.play(api.encode(form or api.form("calls")))
                step = await model.step(history, [WEATHER])
                results = [
                    ToolResult(call_id=call.id, text=word(f"result {number} {n}"))
                    for n, call in enumerate(step.tool_calls)
                ]
                history += [step, *results]
                expected += [city["city"]] * bool(form) + [result.text for result in results]
            full = (await api.sent(model, history, [WEATHER])).body
            history[-1] = results[-1].model_copy(update={"text": ""})
            empty = (await api.sent(model, history, [WEATHER])).body
        assert_in_order(full, expected)
        (path,) = find(full, results[-1].text)
        if indexes := [n for n, key in enumerate(path) if isinstance(key, int)]:
            outer = path[: indexes[0]]
            assert len(at(empty, outer)) == len(at(full, outer)), "an empty result was left out"

    @each_api()
    async def test_P8_a_step_sends_nothing_of_an_earlier_one(self, api: Api) -> None:
        tool, system, prompt = generating.tool(0), word("system"), word("prompt")
        async with api.open() as model:
            await api.sent(model, [SystemMessage(text=system), UserMessage(text=prompt)], [tool])
            body = (await api.sent(model)).body
        assert not [old for old in (tool.name, system, prompt, "☀") if find(body, old)], brief(body)

    @each_api()
    async def test_P8_the_kind_of_each_message_shows(self, api: Api) -> None:
        if not api.is_current():
            return
        said = word("said")
        async with api.open() as model:
            step = await api.step(model, api.reply("calls"))
            good = [ToolResult(call_id=call.id, text=said) for call in step.tool_calls]
            failed = good[-1].model_copy(update={"is_error": True})
            pairs: dict[str, list[list[Message]]] = {
                "system text is sent as a user's": [
                    [kind(text=said), *QUESTION] for kind in (SystemMessage, UserMessage)
                ],
                "a step is sent as a user's message": [
                    [*QUESTION, middle, *QUESTION]
                    for middle in (AgentStep(stop_reason="done", text=said), UserMessage(text=said))
                ],
                "a result is sent the same with is_error as without": [
                    [*QUESTION, step, *good[:-1], last] for last in (good[-1], failed)
                ],
            }
            for fault, histories in pairs.items():
                one, other = [(await api.sent(model, h, [WEATHER])).body for h in histories]
                is_same = one == other
                assert not is_same, f"{fault}: {brief(one)}"

    @each_api()
    async def test_P8_a_step_of_another_provider_is_sent_with_its_calls(self, api: Api) -> None:
        if not api.is_current():
            return
        call = ToolCall(id="other0001", name=word("name"), arguments=generating.arguments("other"))
        step = AgentStep(stop_reason="tool_calls", text=text("said"), tool_calls=(call,))
        result = ToolResult(call_id=call.id, text=text("result"))
        async with api.open() as model:
            body = (await api.sent(model, [*QUESTION, step, result], [WEATHER])).body
        assert_in_order(body, [step.text, result.text])
        assert_in_order(body, [call.arguments, result.text])
        assert find(body, call.name), f"the name of the call is not in {brief(body)}"

    @each_api("images")
    async def test_P8_images_are_sent_unchanged(self, api: Api) -> None:
        kinds = [*generating.IMAGE_HEADS, "jpeg", "png", "gif", "webp"]
        images = [
            generating.image(kind, n, 3001 if n else LONG_INPUT) for n, kind in enumerate(kinds)
        ]
        async with api.open() as model:
            step = await api.step(model, api.reply("calls"))
            first, second = step.tool_calls
            history: list[Message] = [
                UserMessage(text=text("look"), images=tuple(images[:4])),
                step,
                ToolResult(call_id=first.id, text=text("shot"), images=tuple(images[4:6])),
                ToolResult(call_id=second.id, text="", images=(images[6],), is_error=True),
                UserMessage(text="", images=(images[7],)),
            ]
            body = (await api.sent(model, history, [WEATHER])).body
        assert_in_order(body, [text("look"), text("shot")])
        encoded = [base64.b64encode(image.data).decode() for image in images]
        if not find(body, encoded[1]):
            encoded = [base64.urlsafe_b64encode(image.data).decode() for image in images]
        assert_in_order(body, encoded)
        # Some APIs take no media type.
        named = [
            re.match(r"(?i)(?:data:)?(?:image/)?(png|jpeg|gif|webp)\b", s) for _, s in strings(body)
        ]
        assert [match[1].lower() for match in named if match] in ([], kinds), "wrong media types"
