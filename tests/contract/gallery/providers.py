"""Faulty providers: the example provider, with the fault that the variable FAULT names."""

import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from sandline import AgentStep, ToolCall, Usage
from sandline.plugin import hookimpl

sys.path.append(str(Path(__file__).parents[3] / "examples/provider"))

import sandline_acme as acme

contract_samples = acme.contract_samples


def _malformed_is_done(step, body):
    if step.stop_reason == "malformed_tool_call":
        return {"stop_reason": "done", "error": None}
    return {}


def _cut_call_is_offered(step, body):
    if step.stop_reason == "length" and "Paris" in str(body):
        return {"stop_reason": "tool_calls", "tool_calls": (ToolCall(id="a", name="weather"),)}
    return {}


def _unknown_is_done(step, body):
    return {"stop_reason": "done", "error": None} if step.finish_reason == "something_new" else {}


def _unfinished_is_done(step, body):
    return {"stop_reason": "done", "error": None} if step.text and not step.finish_reason else {}


def _stream_has_no_usage(step, body):
    return {"usage": Usage()} if isinstance(body, list) else {}


def _unknown_usage_is_zero(step, body):
    return {"usage": Usage(input_tokens=0)} if step.usage == Usage() else {}


# Each gives the changes that it makes to an honest step.
_FAULTS = {
    "TakesAMalformedCallForAnAnswer": ("P1", _malformed_is_done),
    "OffersACutCall": ("P2", _cut_call_is_offered),
    "TakesAnUnknownWordForDone": ("P3", _unknown_is_done),
    "TakesABrokenStreamForAnAnswer": ("P4", _unfinished_is_done),
    "LosesUsageInStreams": ("P5", _stream_has_no_usage),
    "RebuildsTheTurn": ("P6", None),
    "ClientTakesErrorsForAnswers": ("P4", None),
    "CountsUnknownAsZero": ("P7", _unknown_usage_is_zero),
}
BREAKS = {name: guarantee for name, (guarantee, _) in _FAULTS.items()}


@hookimpl
def sandline_normalize_step(request):
    step = acme.normalize(request.body)
    _, changes = _FAULTS.get(os.environ["FAULT"], (None, None))
    return step.model_copy(update=changes(step, request.body)) if changes else step


class _ForgetsTurns:
    def __init__(self, model):
        self.model = model

    async def step(self, messages, tools=()):
        bare = [
            m.model_copy(update={"turn": None}) if isinstance(m, AgentStep) else m for m in messages
        ]
        return await self.model.step(bare, tools)


class _MendsErrors(_ForgetsTurns):
    async def step(self, messages, tools=()):
        step = await self.model.step(messages, tools)
        return AgentStep(stop_reason="done") if step.stop_reason in ("error", "empty") else step


_CLIENTS = {"RebuildsTheTurn": _ForgetsTurns, "ClientTakesErrorsForAnswers": _MendsErrors}


@hookimpl
@asynccontextmanager
async def sandline_model(request):
    async with acme.sandline_model(request) as model:
        yield _CLIENTS.get(os.environ["FAULT"], lambda honest: honest)(model)
