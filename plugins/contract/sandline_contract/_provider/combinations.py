"""Tests that features which work alone also work together (P8)."""

import base64
from itertools import product
from typing import Any

from sandline import (
    Image,
    InvalidRequest,
    Message,
    SystemMessage,
    ToolResult,
    Unsupported,
    UserMessage,
)
from sandline_contract._provider import encoding, generating
from sandline_contract._provider.api import KEY, QUESTION, WEATHER, Api, described, each_api
from sandline_contract._provider.endpoint import Request
from sandline_contract._provider.generating import word
from sandline_contract._provider.samples import provider_samples
from sandline_contract._provider.searching import brief, find
from sandline_contract._provider.settings import has_number, holds, sent_with


def _images(api: Api, seed: int) -> tuple[Image, ...]:
    return (generating.image("png", seed, 90),) if api.has("images") else ()


def _assert_carries(body: Any, messages: list[Message]) -> None:
    for message in messages:
        if isinstance(message, UserMessage | ToolResult):
            for image in message.images:
                forms = (base64.b64encode(image.data), base64.urlsafe_b64encode(image.data))
                is_there = any(find(body, form.decode()) for form in forms)
                assert is_there, f"the image of {message.text!r} is not in {brief(body)}"
        is_there = not message.text or bool(find(body, message.text[-12:]))
        assert is_there, f"{message.text!r} is not in {brief(body)}"


async def _assert_all_is_sent(api: Api, options: dict[str, Any], keywords: dict[str, Any]) -> None:
    """Use every feature in one request, so that any one that displaces another shows."""
    tool, is_live = generating.tool(0), "on_text" in keywords
    reply = encoding.streamed(api.samples, api.forms("text")[-1]) if is_live else api.reply("text")
    async with api.open(base_url=f"{api.server.url}/gate?team=a", **options) as model:

        async def sent(history: list[Message], choice: str | None) -> Request:
            api.server.play(reply)
            step = await model.step(history, [WEATHER, tool], tool_choice=choice, **keywords)
            assert step.stop_reason == "done", described(step)
            return api.server.requests[0]

        step = await api.step(model, api.reply("calls"))
        first, second = (
            ToolResult(call_id=call.id, text=word(n), images=_images(api, n), is_error=True)
            for n, call in enumerate(step.tool_calls)
        )
        start: list[Message] = [SystemMessage(text=word("system")), *QUESTION, step]
        end = UserMessage(text=word("last"), images=_images(api, 2))
        history = [*start, first, second, end]
        choice = tool.name if api.has("tool_choice") else None
        request = await sent(history, choice)
        unflagged = first.model_copy(update={"is_error": False})
        others = {"is_error": await sent([*start, unflagged, second, end], choice)}
        others |= {"tool_choice": await sent(history, None)} if choice else {}

    body, extra = request.body, options.get("extra_body", {})
    _assert_carries(body, [message for message in history if message is not step])
    values = [tool.parameters, WEATHER.description, *(call.arguments for call in step.tool_calls)]
    values += [*extra.get("tools", ()), *(name for name in extra.values() if isinstance(name, str))]
    lost = [brief(value) for value in values if not find(body, value)]
    lost += [name for name, other in others.items() if other.body == body]
    numbers = options.keys() & {"temperature", "max_output_tokens"}
    lost += [name for name in numbers if not has_number(request, options[name])]
    lost += [n for n, v in options.get("extra_headers", {}).items() if request.headers.get(n) != v]
    lost += ["the query of base_url"] * (("team", "a") not in request.query)
    lost += ["the key"] * (
        not holds(request, KEY) and "signature" not in repr(request.headers).lower()
    )
    assert not lost, f"with all features at once, {lost} did not arrive: {brief(body)}"


class Combinations:
    @each_api()
    async def test_P8_a_result_keeps_any_mix_of_text_images_and_is_error(self, api: Api) -> None:
        if not api.is_current():
            return
        async with api.open() as model:
            step = await api.step(model, api.reply("calls"))
            plain = [ToolResult(call_id=call.id, text="Sun") for call in step.tool_calls]
            for n, text, images in product(
                (0, 1), (word("said"), ""), dict.fromkeys([(), _images(api, 0)])
            ):
                bodies = []
                for is_error in (False, True):
                    results: list[Message] = [*plain]
                    update = {"text": text, "images": images, "is_error": is_error}
                    results[n] = plain[n].model_copy(update=update)
                    bodies.append(
                        (await api.sent(model, [*QUESTION, step, *results], [WEATHER])).body
                    )
                    _assert_carries(bodies[-1], results)
                is_same = bodies[0] == bodies[1]
                assert not is_same, (
                    f"a result with the text {text!r} and {len(images)} images is sent the same "
                    f"with is_error as without: {brief(bodies[0])}"
                )

    @each_api()
    async def test_P8_all_features_are_sent_together(self, api: Api) -> None:
        if not api.is_current():
            return
        options: dict[str, Any] = {
            "temperature": 0.37,
            "max_output_tokens": 54_321,
            "extra_body": {word("field"): word("value"), "tools": [{"type": word("tool")}]},
        }
        options |= {"extra_headers": {"x-team": word("team")}} if api.has("extra_headers") else {}
        if not await sent_with(api, **options):
            options = {k: v for k, v in options.items() if await sent_with(api, **{k: v})}
        may_stream = api.samples.streams or not any(
            s.streams for s in provider_samples(api.provider)
        )
        live = [{"on_text": lambda piece: None}] if api.has("on_text") and may_stream else []
        for keywords in ({}, *live):
            try:
                await _assert_all_is_sent(api, options, keywords)
            except (InvalidRequest, Unsupported) as error:
                api.unchecked = f"the provider refuses its features together: {error}"
