"""Sample replies for the contract suite. They are synthetic, not recorded from the service."""

import json

from sandline.plugin import Sample, Samples
from sandline_gemini._json import Json

_PIECES = ("Il fait ", "beau ☀")
_CITIES = ("Paris", "Tōkyō")
_SIGNATURE = "c2lnbmVk+/+/"


def contract_samples() -> list[Samples]:
    apis = {"generate_content": _content_replies(), "interactions": _interaction_replies()}
    return [
        Samples(
            name=f"{api}, streamed" if stream else api,
            replies=replies,
            contract_version=2,
            options={"api": api, "stream": stream, "vertex": False},
            streams=stream,
            omits_zeros=True,
        )
        for api, replies in apis.items()
        for stream in (False, True)
    ]


def _content_replies() -> dict[str, Sample]:
    tokens = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 10,
        "totalTokenCount": 130,
    }

    def chunk(parts: list[Json], reason: str | None = None, usage: Json | None = None) -> Json:
        candidate: Json = {"content": {"role": "model", "parts": parts}} if parts else {}
        body = {"candidates": [candidate | ({"finishReason": reason} if reason else {})]}
        return body | ({"usageMetadata": usage} if usage else {})

    def reply(reason: str, parts: list[Json], usage: Json | None = tokens) -> Sample:
        stream = []
        for part in parts:
            pieces = [{"text": piece} for piece in _PIECES] if part == text else [part]
            stream += [chunk([piece]) for piece in pieces]
        return Sample(
            body=chunk(parts, reason, usage),
            stream=[*stream, chunk([], reason, usage)],
            finish_reason=reason,
            replayed=[{"role": "model", "parts": parts}],
        )

    text: Json = {"text": "".join(_PIECES)}
    thought = {"text": "Look outside.", "thought": True}
    calls: list[Json] = [
        {"functionCall": {"name": "weather", "args": {"city": city}}} for city in _CITIES
    ]
    calls[0]["thoughtSignature"] = _SIGNATURE
    error = {"error": {"code": 400, "message": "Out of order", "status": "INVALID_ARGUMENT"}}
    return {
        "text": reply("STOP", [thought, text]),
        "no_usage": reply("STOP", [text], None),
        "calls": reply("STOP", [thought, *calls]),
        "length": reply("MAX_TOKENS", [text]),
        "cut_call": reply("MAX_TOKENS", calls[:1]),
        "malformed_call": reply("MALFORMED_FUNCTION_CALL", []),
        "malformed_beside_call": reply("MALFORMED_FUNCTION_CALL", calls[:1]),
        "blocked": reply("SAFETY", [text]),
        "empty": reply("STOP", []),
        "unknown_finish": reply("SOMETHING_NEW", [text]),
        "error_body": Sample(body=error),
        "error_in_stream": Sample(stream=[chunk([text]), error]),
        "unfinished_stream": Sample(stream=[chunk([text])]),
    }


def _interaction_replies() -> dict[str, Sample]:
    tokens = {
        "total_input_tokens": 100,
        "total_cached_tokens": 40,
        "total_output_tokens": 20,
        "total_thought_tokens": 10,
        "total_tokens": 130,
    }

    def events(index: int, step: Json) -> list[Json]:
        start: Json = {"type": step["type"]}
        deltas: list[Json] = [{"type": "text", "text": piece} for piece in _PIECES]
        if step["type"] == "thought":
            deltas = [{"type": "thought_summary", "content": step["summary"][0]}]
            deltas += [{"type": "thought_signature", "signature": step["signature"]}]
        elif step["type"] == "function_call":
            start, encoded = step | {"arguments": {}}, json.dumps(step["arguments"])
            deltas = [
                {"type": "arguments_delta", "arguments": a} for a in (encoded[:5], encoded[5:])
            ]
        return [
            {"event_type": "step.start", "index": index, "step": start},
            *({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas),
            {"event_type": "step.stop", "index": index},
        ]

    def reply(
        status: str, steps: list[Json], code: str = "", usage: Json | None = tokens
    ) -> Sample:
        end: Json = {"id": "one", "status": status} | ({"usage": usage} if usage else {})
        errors = [{"code": code, "message": "The reply was withheld"}] if code else []
        stream = [
            created,
            *(event for index, step in enumerate(steps) for event in events(index, step)),
            *({"event_type": "error", "error": error} for error in errors),
            {"event_type": "interaction.completed", "interaction": end},
        ]
        body = end | {"steps": steps} | ({"errors": errors} if errors else {})
        return Sample(body=body, stream=stream, finish_reason=status, replayed=steps)

    created = {
        "event_type": "interaction.created",
        "interaction": {"id": "one", "status": "in_progress"},
    }
    text = {"type": "model_output", "content": [{"type": "text", "text": "".join(_PIECES)}]}
    summary = [{"type": "text", "text": "Look outside."}]
    thought = {"type": "thought", "summary": summary, "signature": _SIGNATURE}
    calls: list[Json] = [
        {"type": "function_call", "id": f"c{n}", "name": "weather", "arguments": {"city": city}}
        for n, city in enumerate(_CITIES)
    ]
    error = {"error": {"code": "invalid_request", "message": "Out of order"}}
    begun = [created, *events(0, text)]
    return {
        "text": reply("completed", [thought, text]),
        "no_usage": reply("completed", [text], usage=None),
        "calls": reply("requires_action", [thought, *calls]),
        "length": reply("incomplete", [text]),
        "cut_call": reply("incomplete", calls[:1]),
        "malformed_call": reply("failed", [], "malformed_tool_call"),
        "malformed_beside_call": reply("failed", calls[:1], "malformed_tool_call"),
        "blocked": reply("failed", [text], "safety"),
        "empty": reply("completed", []),
        "unknown_finish": reply("something_new", [text]),
        "error_body": Sample(body=error),
        "error_in_stream": Sample(
            stream=[*begun, {"event_type": "error", **error}], finish_reason="in_progress"
        ),
        "unfinished_stream": Sample(stream=begun, finish_reason="in_progress"),
    }
