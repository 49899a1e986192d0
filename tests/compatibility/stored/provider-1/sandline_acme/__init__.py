"""The provider `acme`, for a made-up API.

A reply is {"parts": [...], "end": WORD, "tokens": {...}} or {"error": MESSAGE}. A part is
{"text": ...} or {"tool": ..., "id": ..., "json": ...}. A stream is a list of such replies.
"""

from contextlib import asynccontextmanager

import httpx

from sandline import AgentStep, InvalidRequest, ToolResult, Usage
from sandline.plugin import CallDraft, RawReply, StepDraft, hookimpl
from sandline_acme.samples import contract_samples

__all__ = ["contract_samples", "sandline_model", "sandline_normalize_step"]

key_variables = ("ACME_API_KEY",)
url_variables = ("ACME_BASE_URL",)

MEANINGS = {
    "finished": "done",
    "too_long": "length",
    "bad_call": "malformed_tool_call",
    "refused": "blocked",
}


def normalize(body):
    """Note what the reply holds. The kernel's StepDraft decides what that amounts to."""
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
        return {"from": "model", "parts": message.turn or [{"text": message.text}]}
    if isinstance(message, ToolResult):
        return {"from": "tool", "id": message.call_id, "text": message.text}
    return {"from": "user", "text": message.text}


class Model:
    def __init__(self, client, name):
        self.client, self.name = client, name

    async def step(self, messages, tools=()):
        request = {
            "messages": [as_acme(message) for message in messages],
            "tools": [tool.model_dump() for tool in tools],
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
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=None) as client:
        yield Model(client, request.name)
