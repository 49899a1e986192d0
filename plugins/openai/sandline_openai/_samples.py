"""Sample replies for the contract suite. They are synthetic, not recorded from the service."""

from sandline.plugin import Sample, Samples
from sandline_openai._message import Json
from sandline_openai._responses_samples import responses_samples

_TEXT = {"reasoning_content": "Look outside.", "content": "Il fait beau ☀"}
_ERROR = {"error": {"message": "Out of order", "type": "invalid_request_error", "code": None}}
_TOKENS = {
    "prompt_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 40},
    "completion_tokens": 30,
    "completion_tokens_details": {"reasoning_tokens": 10},
    "total_tokens": 130,
}


def contract_samples() -> list[Samples]:
    paris, tokyo = _call("a", '{"city":"Paris"}'), _call("b", '{"city": "Tōkyō"}')
    cut = _call("c", '{"city": "Paris')
    signed = [{"type": "reasoning.encrypted", "data": "c2lnbmVk", "index": 0}]
    calls = {"reasoning_details": signed, "content": None, "tool_calls": [paris, tokyo]}
    replies = {
        "text": _reply("stop", _TEXT),
        "no_usage": _reply("stop", _TEXT, usage=None),
        "calls": _reply("tool_calls", calls),
        "length": _reply("length", _TEXT),
        "cut_call": _reply("tool_calls", {"tool_calls": [cut]}, native="max_output_tokens"),
        "malformed_call": _reply("tool_calls", {"tool_calls": [cut]}),
        "malformed_beside_call": _reply("tool_calls", {"tool_calls": [paris, cut]}),
        "blocked": _reply("content_filter", _TEXT),
        "empty": _reply("stop", {"content": ""}),
        "unknown_finish": _reply("something_new", _TEXT),
        "error_body": Sample(body=_ERROR),
        "error_in_stream": Sample(stream=[*_deltas(_TEXT), _ERROR]),
        "unfinished_stream": Sample(stream=_deltas(_TEXT)),
    }
    return [
        Samples(name="chat completions", replies=replies, contract_version=2),
        Samples(
            name="streamed",
            replies=replies,
            contract_version=2,
            options={"stream": True},
            streams=True,
        ),
        *responses_samples(),
    ]


def _call(call_id: str, arguments: str) -> Json:
    function = {"name": "weather", "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def _deltas(message: Json) -> list[Json]:
    deltas: list[Json] = [{"role": "assistant"}]
    for name, value in message.items():
        if name == "tool_calls":
            for index, call in enumerate(value):
                text = call["function"]["arguments"]
                pieces = [
                    call | {"function": call["function"] | {"arguments": text[:5]}},
                    {"function": {"arguments": text[5:]}},
                ]
                deltas += [{name: [piece | {"index": index}]} for piece in pieces]
        elif value:
            deltas += [{name: value[:5]}, {name: value[5:]}]
    return [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]


def _reply(reason: str, fields: Json, usage: Json | None = _TOKENS, native: str = "") -> Sample:
    message = {"role": "assistant", **fields}
    end: Json = {"index": 0, "finish_reason": reason}
    end |= {"native_finish_reason": native} if native else {}
    return Sample(
        body={"choices": [end | {"message": message}], "usage": usage},
        stream=[
            *_deltas(fields),
            {"choices": [end | {"delta": {}}]},
            {"choices": [], "usage": usage},
        ],
        finish_reason=reason,
        replayed=[message],
    )
