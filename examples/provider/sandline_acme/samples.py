"""Sample replies for the contract suite: what the Acme API sends in each scenario."""

from sandline.plugin import Sample, Samples

TEXT = [{"text": "Il fait "}, {"text": "beau ☀"}]
CALLS = [
    {"tool": "weather", "id": "a", "json": '{"city": "Paris"}', "signature": "c2lnbmVk"},
    {"tool": "weather", "id": "b", "json": '{"city": "Tōkyō"}'},
]
TOKENS = {"tokens": {"fresh": 60, "cached": 40, "said": 20, "thought": 10}}
ERROR = {"error": "Out of order"}


def reply(parts, end, tokens=TOKENS):
    last = {"end": end, **tokens}
    stream = [*({"parts": [part]} for part in parts), last]
    return Sample(body={"parts": parts, **last}, stream=stream, finish_reason=end, replayed=parts)


def contract_samples():
    replies = {
        "text": reply(TEXT, "finished"),
        "no_usage": reply(TEXT, "finished", tokens={}),
        "calls": reply(CALLS, "finished"),
        "length": reply(TEXT, "too_long"),
        "cut_call": reply([{**CALLS[0], "json": '{"city": "Paris'}], "too_long"),
        "malformed_call": reply([], "bad_call"),
        "malformed_beside_call": reply(CALLS[:1], "bad_call"),
        "blocked": reply(TEXT, "refused"),
        "empty": reply([], "finished"),
        "unknown_finish": reply(TEXT, "something_new"),
        "error_body": Sample(body=ERROR),
        "error_in_stream": Sample(stream=[{"parts": TEXT}, ERROR]),
        "unfinished_stream": Sample(stream=[{"parts": TEXT}]),
    }
    shared = {"replies": replies, "encoding": "ndjson", "contract_version": 2}
    return [
        Samples(name="acme", **shared),
        Samples(name="acme, streamed", options={"stream": True}, streams=True, **shared),
    ]
