"""An example provider, `acme`, for a made-up API.

The API replies with {"parts": [...], "end": FINISH_REASON, "tokens": {...}}, or with
{"error": MESSAGE} if it fails. Each part is either text, {"text": ...}, or a tool call,
{"tool": ..., "id": ..., "json": ...}. A streamed reply is lines of JSON in the same format.
"""

import json
from contextlib import asynccontextmanager, suppress

import httpx

from sandline import AgentStep, InvalidRequest, ToolResult, Usage
from sandline.plugin import CallDraft, RawReply, StepDraft, hookimpl
from sandline_acme.samples import contract_samples

__all__ = ["contract_samples", "sandline_model", "sandline_normalize_step"]

key_variables = ("ACME_API_KEY",)
url_variables = ("ACME_BASE_URL",)
model_features = ("call_ids",)

MEANINGS = {
    "finished": "done",
    "too_long": "length",
    "bad_call": "malformed_tool_call",
    "refused": "blocked",
}


def normalize(body):
    """Record the reply's contents in a `StepDraft`, which works out the step's stop reason."""
    draft = StepDraft(turn=[])
    for chunk in body if isinstance(body, list) else [body]:
        if "error" in chunk:
            draft.note_error(chunk["error"])
        for part in chunk.get("parts", []):
            draft.turn.append(part)
            if "tool" in part:
                draft.calls.append(CallDraft(part["tool"], part["id"], part["json"]))
            else:
                draft.text.append(part["text"])
        if tokens := chunk.get("tokens"):
            draft.usage = Usage(
                input_tokens=tokens["fresh"] + tokens["cached"],
                cached_tokens=tokens["cached"],
                output_tokens=tokens["said"] + tokens["thought"],
                reasoning_tokens=tokens["thought"],
            )
        if "end" in chunk:
            draft.finish(chunk["end"], MEANINGS)
    return draft.build()


def as_acme(message):
    if isinstance(message, AgentStep):
        return {"from": "model", "parts": parts_of(message)}
    if isinstance(message, ToolResult):
        outcome = "failure" if message.is_error else "text"
        return {"from": "tool", "id": message.call_id, outcome: message.text}
    return {"from": message.role, "text": message.text}


def parts_of(step):
    """The step's `turn`, or a rebuilt one if it has none, as when another provider made it."""
    parts = step.turn or [{"text": step.text}, *({"tool": c.name} for c in step.tool_calls)]
    calls = iter(step.tool_calls)
    return [as_checked(part, next(calls)) if "tool" in part else part for part in parts]


def as_checked(part, call):
    """A call as it arrived, except for an id or arguments that the kernel changed."""
    with suppress(KeyError, TypeError, ValueError):
        if json.loads(part["json"]) == call.arguments:
            return part | {"id": call.id}
    return part | {"id": call.id, "json": json.dumps(call.arguments)}


class Model:
    def __init__(self, client, name, options):
        self.client, self.name, self.options = client, name, options

    async def step(self, messages, tools=()):
        extra = self.options.extra_body
        request = {
            "messages": [as_acme(message) for message in messages],
            "limit": self.options.max_output_tokens,
            "temperature": self.options.temperature,
            "stream": self.options.stream,
            **extra,
            "tools": [tool.model_dump() for tool in tools] + extra.get("tools", []),
        }
        reply = RawReply(normalize)
        try:
            response = await self.client.post(f"/models/{self.name}", json=request)
        except httpx.TransportError as error:
            raise reply.broken(error) from error
        reply.feed(response.content)
        return reply.finish(response.status_code, response.headers)


@hookimpl
def sandline_normalize_step(request):
    return normalize(request.body)


@hookimpl
@asynccontextmanager
async def sandline_model(request):
    url, key = request.base_url, request.api_key
    if not (url and key):
        raise InvalidRequest("acme needs a URL and a key; set ACME_BASE_URL and ACME_API_KEY")
    headers = {"Authorization": f"Bearer {key.get_secret_value()}"}
    base, _, query = url.partition("?")
    # The kernel keeps the timeout, so httpx must not have one of its own.
    client = httpx.AsyncClient(base_url=base, params=query, headers=headers, timeout=None)
    async with client:
        yield Model(client, request.name, request.options)
