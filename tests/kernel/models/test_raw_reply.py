"""What the kernel guarantees about a reply, whatever the provider makes of it."""

import pytest

from sandline import AgentStep, UserMessage
from sandline._models.client import ModelClient
from sandline._models.features import Features
from sandline.plugin import ModelOptions, ModelRequest, RawReply, RequestFailed, Secrets

ANSWER = AgentStep(stop_reason="done", text="Yes")


def test_lines_of_json_are_announced_one_by_one_wherever_they_are_split():
    data = '{"a": "é\u2028"}\r\n\n{"b": 2}\n'.encode()
    for point in range(len(data)):
        live, whole = [], []
        reply = RawReply(lambda c, whole=whole: whole.extend(c) or ANSWER, on_chunk=live.append)
        reply.feed(data[:point])
        reply.feed(data[point:])
        reply.finish()
        assert live == whole == [{"a": "é\u2028"}, {"b": 2}]


def test_an_http_error_fails_though_the_provider_takes_it_for_an_answer():
    with pytest.raises(RequestFailed) as caught:
        RawReply(lambda chunks: ANSWER).finish(503)
    assert (caught.value.status, caught.value.step.stop_reason) == (503, "error")


async def test_a_failed_request_is_an_error_though_its_step_is_an_answer():
    class Model:
        async def step(self, messages, tools=()):
            raise RequestFailed(ANSWER, 400)

    request = ModelRequest(name="m", options=ModelOptions())
    client = ModelClient("p", Model(), request, Secrets([]), Features("p", None))
    step = await client.step([UserMessage(text="Well?")])
    assert (step.stop_reason, step.error) == ("error", "the request failed (HTTP 400)")
