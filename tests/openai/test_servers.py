"""The habits of Azure and of compatible servers."""

import json

import pytest

import sandline
from sandline import ToolResult, ToolSpec, UserMessage, normalize_step
from tests.support import gemini
from tests.support.chat import KEY, OpenAI, Raw, Responses

HELLO, TOOLS = [UserMessage(text="Hello")], [ToolSpec(name="f")]


def arguments(*pieces):
    first = {"index": 0, "id": "c1", "function": {"name": "f"}}
    calls = [first, *({"index": 0, "function": {"arguments": piece}} for piece in pieces)]
    chunks = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    return [*chunks, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}]


@pytest.mark.parametrize(
    ("pieces", "mended"), [(["{}", '{"command":', '"ls"}'], {"command": "ls"}), (["null"], {})]
)
async def test_mended_arguments_are_offered_and_go_back(pieces, mended):
    with OpenAI(arguments(*pieces), OpenAI.says("Done")) as endpoint:
        async with endpoint.model(stream=True) as model:
            step = await model.step(HELLO, TOOLS)
            last = await model.step([*HELLO, step, ToolResult(call_id="c1", text="a")], TOOLS)
    assert (step.tool_calls[0].arguments, last.text) == (mended, "Done")
    (call,) = endpoint.requests[1].body["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == mended


@pytest.mark.parametrize("pieces", [['{"a":1}', '{"a":2}'], ["{}", '{"a":'], ["{}", "{"]])
def test_arguments_that_cannot_be_mended(pieces):
    assert normalize_step("openai", arguments(*pieces)).stop_reason == "malformed_tool_call"


def test_only_a_whole_body_with_calls_may_lack_a_finish_reason():
    one_chunk = [{"choices": [{"delta": OpenAI.calls(f={})["choices"][0]["message"]}]}]
    for body in (arguments("{}")[:-1], one_chunk, OpenAI.says("Hi", None)):
        assert normalize_step("openai", body).stop_reason == "error"


@pytest.mark.parametrize("suffix", ["", "/chat/completions"])
async def test_azure_behind_a_proxy(suffix):
    with OpenAI(OpenAI.says("Hi")) as endpoint:
        endpoint.path = "/openai/deployments/d/chat/completions"
        url = endpoint.url.replace("/v1", f"/openai/deployments/d{suffix}?api-version=V")
        name = f"openai:d?base_url={url}&max_output_tokens=9&api_key={KEY}"
        async with sandline.open_model(name) as model:
            assert (await model.step(HELLO)).text == "Hi"
    (sent,) = endpoint.requests
    assert sent.path == f"{endpoint.path}?api-version=V"
    assert (sent.headers["api-key"], sent.headers.get("authorization")) == (KEY, None)
    assert (sent.body["max_completion_tokens"], sent.body.get("max_tokens")) == (9, None)


async def test_azures_responses_api():
    with Responses(Responses.says("Hi")) as endpoint:
        endpoint.path = "/openai/responses"
        url = endpoint.url.replace("/v1", "/openai/deployments/d?api-version=V")
        async with endpoint.model("d", base_url=url) as model:
            assert (await model.step(HELLO)).text == "Hi"


async def test_a_server_that_refuses_max_tokens_gets_the_newer_name():
    error = {"code": "unsupported_parameter", "param": "max_tokens", "message": "Unsupported"}
    refusal = Raw(json.dumps({"error": error}).encode(), 400)
    with OpenAI(refusal, *[OpenAI.says("Hi")] * 2) as endpoint:
        async with endpoint.model(max_output_tokens=9) as model:
            assert [(await model.step(HELLO)).attempts for _ in range(2)] == [2, 1]
    assert [r.body.get("max_completion_tokens") for r in endpoint.requests] == [None, 9, 9]


def logprobs(*values):
    return {"content": [{"token": "a", "logprob": value} for value in values]}


def chunk(text, finish=None, **fields):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish, **fields}]}


def whole(**fields):
    return OpenAI.reply({"content": "ab"}, "stop", logprobs=logprobs(-0.5, -9999), **fields)


@pytest.mark.parametrize(
    "body",
    [
        whole(token_ids=[3, 4]) | {"prompt_token_ids": [1, 2]},
        whole(prompt_token_ids=[1, 2], response_token_ids=[3, 4]),
        [
            chunk("") | {"prompt_token_ids": [1, 2]},
            chunk("a", token_ids=[3], logprobs=logprobs(-0.5)),
            chunk("b", "stop", token_ids=[4], logprobs=logprobs(-9999)),
        ],
    ],
    ids=["vLLM", "SGLang", "vLLM, streamed"],
)
async def test_token_ids_and_log_probabilities(body):
    with OpenAI(body) as endpoint:
        async with endpoint.model(logprobs=True, token_ids=True) as model:
            step = await model.step(HELLO)
    assert (step.prompt_token_ids, step.token_ids, step.logprobs) == ((1, 2), (3, 4), (-0.5, -9999))
    assert {"logprobs", "return_token_ids"} <= endpoint.requests[0].body.keys()


def test_a_list_that_misses_tokens_is_not_reported():
    last = chunk("b", "stop", token_ids=[4], logprobs=logprobs(-1))
    step = normalize_step("openai", [chunk("a"), last])
    assert (step.text, step.token_ids, step.logprobs) == ("ab", None, None)


def test_log_probabilities_of_the_other_apis():
    response = Responses.says("a")
    response["output"][0]["content"][0]["logprobs"] = logprobs(-1)["content"]
    assert normalize_step("openai", response).logprobs == (-1,)
    chosen = {"chosenCandidates": [{"tokenId": 7, "logProbability": -1}]}
    step = normalize_step("gemini", gemini.says("a", logprobsResult=chosen))
    assert (step.token_ids, step.logprobs) == ((7,), (-1,))
