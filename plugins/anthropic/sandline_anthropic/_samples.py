"""Sample replies for the contract suite. They are synthetic, not recorded from the service."""

import json

from sandline.plugin import Sample, Samples
from sandline_anthropic._reply import Json

_TEXT = {"type": "text", "text": "Il fait beau ☀"}
_THOUGHT = {"type": "thinking", "thinking": "Look outside.", "signature": "c2lnbmVk+/+/"}
_HIDDEN = {"type": "redacted_thinking", "data": "aGlkZGVu"}
_ERROR = {"type": "error", "error": {"type": "invalid_request_error", "message": "Out of order"}}
_TOKENS = {
    "input_tokens": 35,
    "cache_read_input_tokens": 40,
    "cache_creation_input_tokens": 25,
    "output_tokens": 30,
    "output_tokens_details": {"thinking_tokens": 10},
}


def contract_samples() -> list[Samples]:
    calls: list[Json] = [
        {"type": "tool_use", "id": f"toolu_{n}", "name": "weather", "input": {"city": city}}
        for n, city in enumerate(["Paris", "Tōkyō"])
    ]
    begun = list(_reply("end_turn", [_TEXT]).stream or ())[:-2]
    replies = {
        "text": _reply("end_turn", [_THOUGHT, _TEXT]),
        "no_usage": _reply("end_turn", [_TEXT], usage=None),
        "calls": _reply("tool_use", [_THOUGHT, _HIDDEN, *calls]),
        "length": _reply("max_tokens", [_TEXT]),
        "cut_call": _reply("max_tokens", calls[:1]),
        "malformed_call": _reply("tool_use", []),
        "malformed_beside_call": _reply("schema_enforcement_failed", calls[:1]),
        "blocked": _reply("refusal", [_TEXT]),
        "empty": _reply("end_turn", []),
        "unknown_finish": _reply("something_new", [_TEXT]),
        "error_body": Sample(body=_ERROR),
        "error_in_stream": Sample(stream=[*begun, _ERROR]),
        "unfinished_stream": Sample(stream=begun),
    }
    return [
        Samples(name="messages", replies=replies, contract_version=2),
        Samples(
            name="streamed",
            replies=replies,
            contract_version=2,
            options={"stream": True},
            streams=True,
        ),
    ]


def _events(index: int, block: Json) -> list[Json]:
    start = dict(block)
    deltas = []
    for name, value in block.items():
        if name in ("text", "thinking"):
            start[name] = ""
            deltas += [{"type": f"{name}_delta", name: part} for part in (value[:5], value[5:])]
        elif name == "signature":
            start[name] = ""
            deltas += [{"type": "signature_delta", name: value}]
        elif name == "input":
            start[name], text = {}, json.dumps(value)
            deltas += [
                {"type": "input_json_delta", "partial_json": p} for p in (text[:5], text[5:])
            ]
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _reply(reason: str, blocks: list[Json], usage: Json | None = _TOKENS) -> Sample:
    start: Json = {"type": "message", "role": "assistant", "content": [], "usage": usage}
    return Sample(
        body=start | {"content": blocks, "stop_reason": reason},
        stream=[
            {"type": "message_start", "message": start},
            *(event for index, block in enumerate(blocks) for event in _events(index, block)),
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ],
        finish_reason=reason,
        replayed=[{"role": "assistant", "content": blocks}],
    )
