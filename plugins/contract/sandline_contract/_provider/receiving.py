"""Tests that a `Model` makes the right step of the bytes that it receives."""

import asyncio
import json
from dataclasses import replace
from itertools import pairwise

from sandline import UserMessage
from sandline_contract._provider import encoding, generating
from sandline_contract._provider.api import QUESTION, Api, described, each_api
from sandline_contract._provider.endpoint import Reply
from sandline_contract._provider.samples import provider_samples
from sandline_contract._provider.scenarios import SCENARIOS
from sandline_contract._provider.searching import brief

_CROWD = 6


def _split(reply: Reply) -> Reply:
    """Deliver the reply in pieces that end inside characters and lines."""
    data = reply.data
    inside = [n for n, byte in enumerate(data[:4000]) if byte & 0xC0 == 0x80 or byte == 10]
    ends = sorted({0, *inside[:60], *range(7, len(data), 50_021), len(data)})
    return replace(reply, pieces=[data[start:end] for start, end in pairwise(ends)])


class Receiving:
    @each_api()
    async def test_P4_the_model_reports_what_normalising_does(self, api: Api) -> None:
        fields = {"stop_reason", "finish_reason", "tool_calls", "usage", "text", "reasoning"}
        async with api.open() as model:
            for name, needs in SCENARIOS.items():
                if needs.streamed if api.samples.streams else needs.whole:
                    step = await api.step(model, api.reply(name))
                    expected = api.normalize(api.form(name)).model_dump(include=fields)
                    assert step.model_dump(include=fields) == expected, name

    @each_api()
    async def test_P5_long_and_awkward_text_is_exact_in_both_forms(self, api: Api) -> None:
        async with api.open() as model:
            for size in (0, generating.LONG_OUTPUT):
                ending = generating.text("answer", size)
                forms, text = generating.with_text(api.forms("text"), ending)
                reply = _split(api.encode(forms[-1 if api.samples.streams else 0]))
                for step in [*map(api.normalize, forms), await api.step(model, reply)]:
                    is_exact = (step.stop_reason, step.text) == ("done", text)
                    assert is_exact, f"sent the text {brief(text)}, and got {described(step)}"

    @each_api()
    async def test_P5_concurrent_replies_do_not_mix(self, api: Api) -> None:
        replies, expected = {}, []
        for word in map(generating.word, range(_CROWD)):
            form, text = generating.with_text(api.form("text"), word)
            reply = api.encode(form)
            middle = len(reply.data) // 2
            pieces = (reply.data[:middle], api.server.gate(), reply.data[middle:])
            replies[word] = replace(reply, pieces=pieces)
            expected.append(text)
        api.server.answer = lambda sent: next(
            reply for word, reply in replies.items() if word in json.dumps(sent.body)
        )
        async with api.open() as model:
            steps = asyncio.gather(*(model.step([UserMessage(text=word)]) for word in replies))
            # A provider may take its requests one at a time, so they need not all arrive.
            last = api.server.gates[-1].reached
            await asyncio.to_thread(last.wait, 1)
            await api.skip_time(0)
            for gate in api.server.gates:
                gate.opened.set()
            assert [step.error or step.text for step in await steps] == expected

    @each_api("on_text")
    async def test_P5_on_text_gets_the_text_while_it_arrives(self, api: Api) -> None:
        if not api.samples.streams and any(s.streams for s in provider_samples(api.provider)):
            return
        stream, text = generating.with_text(api.forms("text")[-1], generating.text("live"))
        reply, gate = _split(encoding.streamed(api.samples, stream)), api.server.gate()
        pieces: list[str] = []

        def on_text(piece: str) -> None:
            pieces.append(piece)
            gate.opened.set()

        api.server.play(replace(reply, pieces=[*reply.pieces, gate]))
        async with api.open(stream=None) as model:
            step = await model.step(QUESTION, on_text=on_text)
            assert not gate.gave_up, "on_text was not called before the reply ended"
            assert ("".join(pieces), step.text) == (text, text)
            live = api.server.requests
            api.server.play(api.reply("text"))
            await model.step(QUESTION)
            assert "".join(pieces) == text, "on_text was called for a later step"
        always_streams = api.samples.streams and "stream" not in api.samples.options
        assert always_streams or live != api.server.requests, "on_text does not ask for a stream"
