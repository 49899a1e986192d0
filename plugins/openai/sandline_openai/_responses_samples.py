"""Sample replies of the Responses API. They are synthetic, not recorded from the service."""

from sandline.plugin import Sample, Samples
from sandline_openai._message import Json

_THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Look outside."}],
    "encrypted_content": "c2lnbmVk+/+/",
}
_TEXT = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "final_answer",
    "content": [{"type": "output_text", "text": "Il fait beau ☀", "annotations": []}],
}
_ERROR = {"code": "invalid_prompt", "message": "Out of order", "param": None}
_TOKENS = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens": 30,
    "output_tokens_details": {"reasoning_tokens": 10},
    "total_tokens": 130,
}


def responses_samples() -> list[Samples]:
    paris, tokyo = _call("a", '{"city":"Paris"}'), _call("b", '{"city": "Tōkyō"}')
    cut = _call("c", '{"city": "Paris')
    begun = list(_reply("completed", [_TEXT]).stream or ())[:-1]
    replies = {
        "text": _reply("completed", [_THOUGHT, _TEXT]),
        "no_usage": _reply("completed", [_TEXT], usage=None),
        "calls": _reply("completed", [_THOUGHT, paris, tokyo]),
        "length": _reply("incomplete", [_TEXT], "max_output_tokens"),
        "cut_call": _reply("incomplete", [cut | {"status": "incomplete"}], "max_output_tokens"),
        "malformed_call": _reply("completed", [cut]),
        "malformed_beside_call": _reply("completed", [paris, tokyo | {"status": "incomplete"}]),
        "blocked": _reply("incomplete", [_TEXT], "content_filter"),
        "empty": _reply("completed", [_THOUGHT]),
        "unknown_finish": _reply("something_new", [_TEXT]),
        "error_body": Sample(body={"error": _ERROR}),
        "error_in_stream": Sample(stream=[*begun, {"type": "error", **_ERROR}]),
        "unfinished_stream": Sample(stream=begun),
    }
    options = {"api": "responses"}
    return [
        Samples(name="responses", replies=replies, contract_version=2, options=options),
        Samples(
            name="responses, streamed",
            replies=replies,
            contract_version=2,
            options={**options, "stream": True},
            streams=True,
        ),
    ]


def _call(call_id: str, arguments: str) -> Json:
    ids = {"id": f"fc_{call_id}", "call_id": call_id}
    return {"type": "function_call", **ids, "name": "weather", "arguments": arguments}


def events(response: Json) -> list[Json]:
    """The stream that ends in `response`."""
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    stream: list[Json] = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index}
        start = {name: item[name] for name in ("type", "id", "name", "call_id") if name in item}
        kind = "output_text" if item["type"] == "message" else "function_call_arguments"
        text = item.get("arguments") or "".join(p.get("text", "") for p in item.get("content", ()))
        stream += [
            {"type": "response.output_item.added", **place, "item": start},
            *(
                {"type": f"response.{kind}.delta", **place, "delta": d}
                for d in (text[:5], text[5:])
                if d
            ),
            {"type": "response.output_item.done", **place, "item": item},
        ]
    end = response["status"] if response["status"] in ("incomplete", "failed") else "completed"
    return [*stream, {"type": f"response.{end}", "response": response}]


def _reply(
    status: str, items: list[Json], reason: str = "", usage: Json | None = _TOKENS
) -> Sample:
    body: Json = {"object": "response", "status": status, "output": items, "usage": usage}
    body |= {"error": None, "incomplete_details": {"reason": reason} if reason else None}
    return Sample(body=body, stream=events(body), finish_reason=reason or status, replayed=items)
