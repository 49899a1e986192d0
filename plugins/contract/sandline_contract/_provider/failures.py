"""Tests of refused, throttled, cut and slow requests (P9)."""

import asyncio
import random
from dataclasses import replace
from itertools import accumulate, cycle

from sandline_contract._provider import encoding
from sandline_contract._provider.api import Api, described, each_api
from sandline_contract._provider.endpoint import Ending, Gate, Reply
from sandline_contract._provider.scenarios import TEXT

_PAGE = Reply([b"<html><body><h1>Please try later</h1></body></html>"], "text/html")
_PASSING = (408, 429, 500, 502, 503, 529)
_FINAL = (400, 401, 403, 404)
_BREAKS: tuple[Ending, ...] = ("close", "reset")
_DAY = 86_400


def _cut_points(reply: Reply) -> list[int]:
    """Both ends of the reply, the ends of its chunks, and places inside them."""
    size = len(reply.data)
    ends = accumulate(len(piece) for piece in reply.pieces if isinstance(piece, bytes))
    inside = random.Random(size).sample(range(size), 2 if reply.pieces[1:] else 6)
    return sorted({0, size - 1, *ends, *inside} - {size})


def _stalling(api: Api) -> list[tuple[Reply, Gate]]:
    """Replies that stop before their status, and in the middle of their body."""
    reply, early, late = api.reply("text"), api.server.gate(), api.server.gate()
    middle = len(reply.data) * 2 // 3
    pieces = (reply.data[:middle], late, reply.data[middle:])
    return [(replace(reply, before=early), early), (replace(reply, pieces=pieces), late)]


class Failures:
    @each_api()
    async def test_P9_an_http_error_is_never_an_answer(self, api: Api) -> None:
        error = encoding.whole(api.forms("error_body")[0])
        replies = [replace(api.reply("text"), status=status) for status in (*_FINAL, 429, 500, 503)]
        for body in (error, _PAGE, Reply([]), api.reply("calls")):
            replies += [replace(body, status=status) for status in (400, 503)]
        async with api.open() as model:
            for reply in replies:
                step = await api.step(model, reply)
                report = f"HTTP {reply.status} with {reply.data[:200]!r} gave {described(step)}"
                assert step.stop_reason == "error", report
                assert len(api.server.requests) == 1, f"retried, though retries=0: {report}"
            await api.sent(model)

    @each_api()
    async def test_P9_an_http_error_keeps_its_message(self, api: Api) -> None:
        if not api.is_current():
            return
        reply = replace(encoding.whole(api.forms("error_body")[0]), status=400)
        async with api.open() as model:
            step = await api.step(model, reply)
        assert "Out of order" in (step.error or ""), described(step)

    @each_api()
    async def test_P9_an_error_with_status_200_is_never_an_answer(self, api: Api) -> None:
        replies = [encoding.whole(api.forms("error_body")[0]), _PAGE, Reply([]), Reply([b"{}"])]
        replies += [api.reply("error_in_stream")] if api.samples.streams else []
        async with api.open() as model:
            for reply in replies:
                step = await api.step(model, reply)
                assert step.error, f"{reply.data[:200]!r} gave {described(step)}"
                assert len(api.server.requests) == 1, "it was retried, though retries=0"

    @each_api()
    async def test_P9_a_request_is_retried_as_configured(self, api: Api) -> None:
        answer = api.reply("text")
        passing = {f"HTTP {status}": replace(_PAGE, status=status) for status in _PASSING}
        passing["no reply"] = Reply([], is_silent=True, ending="close")
        for ending in _BREAKS:
            half = answer.data[: len(answer.data) // 2]
            passing[f"a {ending} in the body"] = replace(answer, pieces=[half], ending=ending)
        async with api.open(retries=2) as model:
            for name, failure in passing.items():
                step = await api.step(model, failure, answer)
                outcome = (step.stop_reason, step.text, step.attempts, len(api.server.requests))
                assert outcome == ("done", TEXT, 2, 2), f"after {name}: {described(step)}"
                first, last = api.server.requests
                assert len(str(first.body)) == len(str(last.body)), "the retry is another request"
            step = await api.step(model, passing["HTTP 503"])
            assert (step.stop_reason, len(api.server.requests)) == ("error", 3), described(step)
            for status in _FINAL:
                step = await api.step(model, replace(_PAGE, status=status), answer)
                assert (step.stop_reason, len(api.server.requests)) == ("error", 1), status

    @each_api()
    async def test_P9_retry_after_reaches_the_kernel(self, api: Api) -> None:
        async with api.open(retries=1) as model:
            for status, delay in ((429, "3"), (503, "3"), (429, "Fri, 01 Jan 2100 00:00:00 GMT")):
                refusal = replace(_PAGE, status=status, headers={"Retry-After": delay})
                step = await api.step(model, refusal, api.reply("text"))
                assert "max_retry_delay" in (step.error or ""), (
                    f"HTTP {status} with Retry-After: {delay} gave {described(step)}"
                )

    @each_api()
    async def test_P9_a_reply_cut_anywhere_is_never_an_answer(self, api: Api) -> None:
        fields, breaks = {"stop_reason", "text", "tool_calls"}, cycle(_BREAKS)
        async with api.open() as model:
            for scenario in ("text", "calls"):
                reply, whole = api.reply(scenario), api.normalize(api.form(scenario))
                word = (whole.finish_reason or "").encode()
                for point in _cut_points(reply):
                    data = reply.data[:point]
                    may_be_whole = word in data or word not in reply.data
                    for ending in (reply.ending, next(breaks)):
                        step = await api.step(model, replace(reply, pieces=[data], ending=ending))
                        is_whole = step.model_dump(include=fields) == whole.model_dump(
                            include=fields
                        )
                        report = f"a reply cut after {data[-80:]!r} ({ending}): {described(step)}"
                        assert step.error or (may_be_whole and is_whole), report
                        assert len(api.server.requests) == 1, f"retried, though retries=0: {report}"

    @each_api()
    async def test_P9_a_slow_reply_is_awaited_until_the_timeout(self, api: Api) -> None:
        async with api.open(timeout=_DAY) as model:
            for seconds, expected in ((_DAY / 2, "done"), (_DAY * 2, "error")):
                for reply, gate in _stalling(api):
                    pending = asyncio.create_task(api.step(model, reply))
                    await api.reach(gate)
                    await api.skip_time(seconds)
                    if expected == "done":
                        gate.opened.set()
                    step = await pending
                    report = f"with timeout={_DAY}, a wait of {seconds:g} s gave {described(step)}"
                    assert (step.stop_reason, gate.gave_up) == (expected, False), report
                    assert len(api.server.requests) == 1, report

    @each_api()
    async def test_P9_a_cancelled_step_ends_and_the_model_goes_on(self, api: Api) -> None:
        async with api.open() as model:
            for reply, gate in _stalling(api):
                pending = asyncio.create_task(api.step(model, reply))
                await api.reach(gate)
                await api.skip_time(0)
                pending.cancel()
                await asyncio.wait([pending])
                assert pending.cancelled(), "the provider swallowed the cancellation"
                assert not gate.gave_up, "the cancelled step waited for the reply"
                step = await api.step(model, api.reply("text"))
                assert (step.stop_reason, step.text) == ("done", TEXT), described(step)
