"""An honest provider for an API that differs from the usual ones wherever it can.

It always streams, as a JSON array or in frames of its own. Calls have no ids, the last prompt has a
field of its own, schemas are JSON text, counts are digits, and there is no temperature.
"""

import json
from contextlib import asynccontextmanager

import httpx

from sandline import AgentStep, ToolResult, Unsupported, Usage, UserMessage
from sandline.plugin import CallDraft, RawReply, Sample, Samples, StepDraft, hookimpl

_MEANINGS = {"OK": "done", "FULL": "length", "BAD": "malformed_tool_call", "NO": "blocked"}


def _normalize(chunks):
    draft = StepDraft(turn=[])
    for chunk in chunks:
        if problem := chunk.get("problem") or chunk.get("error"):
            draft.note_error(problem)
        for item in chunk.get("out", []):
            draft.turn.append(item)
            if isinstance(item, str):
                draft.text.append(item)
            else:
                draft.calls.append(CallDraft(item["fn"], None, item["with"]))
        if "in" in chunk:
            draft.usage = Usage(input_tokens=int(chunk["in"]), output_tokens=int(chunk["made"]))
        if "why" in chunk:
            draft.finish(chunk["why"], _MEANINGS)
    return draft.build()


def _entries(messages):
    names = []
    for message in messages:
        if isinstance(message, AgentStep):
            names = [call.name for call in message.tool_calls]
            calls = [{"fn": call.name, "with": call.arguments} for call in message.tool_calls]
            yield {"bot": message.turn or [message.text, *calls]}
        elif isinstance(message, ToolResult):
            outcome = json.dumps({"ok": not message.is_error, "value": message.text})
            yield {"fn": names.pop(0), "gave": outcome}
        else:
            yield {message.role: message.text}


class _Model:
    def __init__(self, client, request):
        self.client, self.request = client, request

    async def step(self, messages, tools=()):
        options, body = self.request.options, {}
        if isinstance(messages[-1], UserMessage):
            body["ask"], messages = messages[-1].text, messages[:-1]
        body["past"] = list(_entries(messages))
        body["fns"] = {t.name: [t.description, json.dumps(t.parameters)] for t in tools}
        query = {"m": self.request.name, "key": self.request.api_key.get_secret_value()}
        query |= {"most": options.max_output_tokens} if options.max_output_tokens else {}
        reply = RawReply(_normalize)
        try:
            response = await self.client.post("/talk", params=query, json=body | options.extra_body)
        except httpx.TransportError as error:
            raise reply.broken(error) from error
        reply.feed(response.content.replace(b"\x1e", b"\n"))
        return reply.finish(response.status_code, response.headers)


@hookimpl
def sandline_normalize_step(request):
    return _normalize(request.chunks())


@hookimpl
@asynccontextmanager
async def sandline_model(request):
    if request.options.temperature is not None or not request.api_key:
        raise Unsupported("this API needs a key, and takes no temperature")
    base, _, query = request.base_url.partition("?")
    async with httpx.AsyncClient(base_url=base, params=query, timeout=None) as client:
        yield _Model(client, request)


def _reply(items, why, counted=True):
    end = {"why": why} | ({"in": "100", "made": "30"} if counted else {})
    stream = [*({"out": [item]} for item in items), end]
    return Sample(body={"out": items, **end}, stream=stream, finish_reason=why, replayed=items)


def _frames(chunks):
    return b"".join(json.dumps(chunk).encode() + b"\x1e" for chunk in chunks)


def contract_samples():
    text, problem = ["Il fait beau ☀"], {"problem": "Out of order"}
    calls = [{"fn": "weather", "with": {"city": city}} for city in ("Paris", "Tōkyō")]
    replies = {
        "text": _reply(text, "OK"),
        "no_usage": _reply(text, "OK", counted=False),
        "calls": _reply(calls, "OK"),
        "length": _reply(text, "FULL"),
        "cut_call": _reply(calls[:1], "FULL"),
        "malformed_call": _reply([], "BAD"),
        "malformed_beside_call": _reply(calls[:1], "BAD"),
        "blocked": _reply(text, "NO"),
        "empty": _reply([], "OK"),
        "unknown_finish": _reply(text, "SOMETHING_NEW"),
        "error_body": Sample(body=problem),
        "error_in_stream": Sample(stream=[{"out": text}, problem]),
        "unfinished_stream": Sample(stream=[{"out": text}]),
    }
    return [
        Samples(name=name, replies=replies, streams=True, encoding=encoding, contract_version=2)
        for name, encoding in (("array", "json_array"), ("frames", _frames))
    ]
