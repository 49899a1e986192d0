"""What the SDK alone would lose from a stream."""

import gzip
import json

import pytest

import sandline
from sandline import UserMessage
from tests.support.gemini import Endpoint, Raw, events, says

HELLO = [UserMessage(text="Hello")]


async def ask(endpoint, messages=HELLO, **options):
    async with sandline.open_model("gemini:m", options=endpoint.options | options) as model:
        return await model.step(messages)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_beside_a_finished_answer_is_an_error(stream):
    with Endpoint(says("Partial") | {"error": {"message": "It broke"}}) as endpoint:
        assert "It broke" in (await ask(endpoint, stream=stream)).error


@pytest.mark.parametrize("stream", [False, True])
async def test_a_compressed_reply_is_read(stream):
    body = events([says("Done")]) if stream else json.dumps(says("Done")).encode()
    with Endpoint(Raw(gzip.compress(body), headers={"Content-Encoding": "gzip"})) as endpoint:
        assert (await ask(endpoint, stream=stream)).text == "Done"


async def test_a_retried_requests_tokens_are_counted():
    broken = [says("Half", finish=None), {"error": {"code": 503, "message": "Busy"}}]
    with Endpoint(broken, says("Done")) as endpoint:
        step = await ask(endpoint, stream=True, max_retry_delay=0)
    assert (step.text, step.usage.input_tokens, step.usage.output_tokens) == ("Done", 2000, 200)
