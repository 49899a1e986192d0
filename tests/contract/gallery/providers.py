"""Faulty providers: the example provider, with the fault that the variable FAULT names."""

import asyncio
import json
import os
import sys
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import httpx

from sandline import AgentStep, SystemMessage, ToolCall, ToolResult, Usage, UserMessage
from sandline.plugin import RawReply, RequestFailed, hookimpl

sys.path.append(str(Path(__file__).parents[3] / "examples/provider"))

import sandline_acme as acme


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


def _forgets_cached_tokens(step, body):
    return {"usage": step.usage.model_copy(update={"cached_tokens": None})}


def _cuts_long_text(step, body):
    return {"text": step.text[:100_000]}


def _strips_text(step, body):
    return {"text": step.text.strip()}


def _mends_arguments(step, body):
    mended = json.loads(json.dumps(body))
    for chunk in mended if isinstance(mended, list) else [mended]:
        for part in chunk.get("parts", []):
            with suppress(KeyError, ValueError):
                json.loads(part["json"] + "}")
                part["json"] += "}"
    return dict(_honest(mended))


def _drops_nulls(step, body):
    def bare(call):
        arguments = {name: value for name, value in call.arguments.items() if value is not None}
        return call.model_copy(update={"arguments": arguments})

    return {"tool_calls": tuple(map(bare, step.tool_calls))}


# Each gives the changes that it makes to an honest step.
_STEPS = {
    "TakesAMalformedCallForAnAnswer": ("P1", _malformed_is_done),
    "MendsArguments": ("P1", _mends_arguments),
    "OffersACutCall": ("P2", _cut_call_is_offered),
    "DropsNullArguments": ("P2", _drops_nulls),
    "TakesAnUnknownWordForDone": ("P3", _unknown_is_done),
    "TakesABrokenStreamForAnAnswer": ("P4", _unfinished_is_done),
    "LosesUsageInStreams": ("P5", _stream_has_no_usage),
    "CutsLongText": ("P5", _cuts_long_text),
    "StripsText": ("P5", _strips_text),
    "CountsUnknownAsZero": ("P7", _unknown_usage_is_zero),
    "ForgetsCachedTokens": ("P7", _forgets_cached_tokens),
}
_honest = acme.normalize


def _normalize(body):
    step = _honest(body)
    _, changes = _STEPS.get(os.environ["FAULT"], (None, None))
    return step.model_copy(update=changes(step, body)) if changes else step


@hookimpl
def sandline_normalize_step(request):
    return _normalize(request.body)


def _each(kind, change):
    """Make a fault that changes the fields of every message of one kind."""
    return lambda messages, tools: (
        [m.model_copy(update=change(m)) if isinstance(m, kind) else m for m in messages],
        tools,
    )


def _unsigned(step):
    parts = [{k: v for k, v in part.items() if k != "signature"} for part in step.turn or ()]
    return {"turn": parts}


def _redumped(step):
    def part(old):
        if "json" not in old:
            return old
        return old | {"json": json.dumps(json.loads(old["json"]), ensure_ascii=False)}

    return {"turn": step.turn and list(map(part, step.turn))}


def _keeps_old_ids(step):
    ids = [part["id"] for part in step.turn or () if "tool" in part]
    calls = [c.model_copy(update={"id": i}) for c, i in zip(step.tool_calls, ids, strict=False)]
    return {"tool_calls": tuple(calls) or step.tool_calls}


def _swaps_results(messages, tools):
    texts = [m.text for m in messages if isinstance(m, ToolResult)]
    return _each(ToolResult, lambda result: {"text": texts.pop()})(messages, tools)


def _drops_definitions(messages, tools):
    schemas = [{k: v for k, v in tool.parameters.items() if k != "$defs"} for tool in tools]
    pairs = zip(tools, schemas, strict=True)
    return messages, [tool.model_copy(update={"parameters": schema}) for tool, schema in pairs]


# Each changes the messages and the tools that an honest model is given.
_INPUTS = {
    "RebuildsTheTurn": ("P6", _each(AgentStep, lambda step: {"turn": None})),
    "DropsASignature": ("P6", _each(AgentStep, _unsigned)),
    "RewritesArgumentText": ("P6", _each(AgentStep, _redumped)),
    "ClaimsCallIds": ("P6", _each(AgentStep, _keeps_old_ids)),
    "SwapsResults": ("P8", _swaps_results),
    "DropsTheIdsOfResults": ("P8", _each(ToolResult, lambda result: {"call_id": ""})),
    "DropsThePrompt": ("P8", _each(UserMessage, lambda message: {"text": ""})),
    "DropsTheTools": ("P8", lambda messages, tools: (messages, ())),
    "DropsDefinitions": ("P8", _drops_definitions),
    "CutsLongResults": ("P8", _each(ToolResult, lambda result: {"text": result.text[:1_000_000]})),
    "IgnoresIsError": ("P8", _each(ToolResult, lambda result: {"is_error": False})),
    "SendsSystemTextAsAUsers": ("P8", _each(SystemMessage, lambda message: {"role": "user"})),
    "KeepsRecentMessages": ("P8", lambda messages, tools: (messages[-200:], tools)),
}


class _Model(acme.Model):
    async def step(self, messages, tools=()):
        _, change = _INPUTS.get(os.environ["FAULT"], (None, lambda *given: given))
        return await super().step(*change(messages, tools))


class _MendsErrors(_Model):
    async def step(self, messages, tools=()):
        step = await super().step(messages, tools)
        return AgentStep(stop_reason="done") if step.stop_reason in ("error", "empty") else step


class _TakesACutStreamForDone(_Model):
    async def step(self, messages, tools=()):
        step = await super().step(messages, tools)
        is_cut = step.text and not step.finish_reason
        return AgentStep(stop_reason="done", text=step.text) if is_cut else step


class _RetriesByItself(_Model):
    async def step(self, messages, tools=()):
        with suppress(RequestFailed):
            return await super().step(messages, tools)
        return await super().step(messages, tools)


class _SwallowsCancellation(_Model):
    async def step(self, messages, tools=()):
        with suppress(asyncio.CancelledError):
            return await super().step(messages, tools)
        return AgentStep(stop_reason="error", error="cancelled")


class _KeepsHttpxsTimeout(_Model):
    def __init__(self, client, name, options):
        super().__init__(client, name, options)
        client.timeout = httpx.Timeout(5)


class _DropsATemperatureOfZero(_Model):
    def __init__(self, client, name, options):
        super().__init__(
            client, name, options.model_copy(update={"temperature": options.temperature or None})
        )


class _SendsTheTurnAsItIs(_Model):
    async def step(self, messages, tools=()):
        honest = acme.parts_of
        with patch.object(acme, "parts_of", lambda step: step.turn or honest(step)):
            return await super().step(messages, tools)


class _DropsTheQuery(_Model):
    def __init__(self, client, name, options):
        super().__init__(client, name, options)
        client.params = {}


class _MergesHeadersByCase(_Model):
    def __init__(self, client, name, options):
        super().__init__(client, name, options)
        own = {name.title(): value for name, value in client.headers.items()}
        extra = {name: value.get_secret_value() for name, value in options.extra_headers.items()}
        client.headers = own | extra


class _LosesIsErrorBesideAnImage(_Model):
    async def step(self, messages, tools=()):
        def shown(message):
            if not (images := getattr(message, "images", ())):
                return [message]
            urls = [f"data:{i.media_type};base64,{b64encode(i.data).decode()}" for i in images]
            unflagged = message.model_copy(update={"is_error": False})
            return [unflagged, *(UserMessage(text=url) for url in urls)]

        return await super().step([part for m in messages for part in shown(m)], tools)


class _LosesTheLimitBesideExtraBody(_Model):
    def __init__(self, client, name, options):
        lost = {"max_output_tokens": None} if options.extra_body else {}
        super().__init__(client, name, options.model_copy(update=lost))


class _IgnoresTheStatus(RawReply):
    def finish(self, status, headers):
        return super().finish()


class _IgnoresRetryAfter(RawReply):
    def finish(self, status, headers):
        return super().finish(status)


# Each takes the place of the example's `Model` or `RawReply`.
_CLASSES = {
    "ClientTakesErrorsForAnswers": ("P4", _MendsErrors),
    "SendsArgumentsUnmended": ("P6", _SendsTheTurnAsItIs),
    "DropsATemperatureOfZero": ("P8", _DropsATemperatureOfZero),
    "DropsTheQuery": ("P8", _DropsTheQuery),
    "MergesHeadersByCase": ("P8", _MergesHeadersByCase),
    "LosesIsErrorBesideAnImage": ("P8", _LosesIsErrorBesideAnImage),
    "LosesTheLimitBesideExtraBody": ("P8", _LosesTheLimitBesideExtraBody),
    "TakesAnHttpErrorForAnAnswer": ("P9", _IgnoresTheStatus),
    "TakesACutStreamForDone": ("P9", _TakesACutStreamForDone),
    "IgnoresRetryAfter": ("P9", _IgnoresRetryAfter),
    "RetriesByItself": ("P9", _RetriesByItself),
    "KeepsHttpxsTimeout": ("P9", _KeepsHttpxsTimeout),
    "SwallowsCancellation": ("P9", _SwallowsCancellation),
}
# Each declares a feature, and does nothing about it.
_CLAIMS = {"ClaimsImages": ("P8", "images"), "ClaimsExtraHeaders": ("P8", "extra_headers")}
_FEATURES = {name: feature for name, (_, feature) in _CLAIMS.items()}
_FEATURES |= {"ClaimsCallIds": "call_ids"}
_FEATURES |= {"MergesHeadersByCase": "extra_headers", "LosesIsErrorBesideAnImage": "images"}
model_features = [feature for name, feature in _FEATURES.items() if name == os.getenv("FAULT")]

BREAKS = {name: fault[0] for name, fault in (_STEPS | _INPUTS | _CLASSES | _CLAIMS).items()}


def contract_samples():
    samples = acme.contract_samples()
    if os.environ["FAULT"] == "DropsASignature":  # its own list hides the fault
        for each in samples:
            calls = each.replies["calls"]
            each.replies["calls"] = replace(calls, replayed=["weather"])
    return samples


@hookimpl
@asynccontextmanager
async def sandline_model(request):
    _, faulty = _CLASSES.get(os.environ["FAULT"], (None, _Model))
    parts = {"Model": _Model, "normalize": _normalize}
    parts["RawReply" if issubclass(faulty, RawReply) else "Model"] = faulty
    with patch.multiple(acme, **parts):
        async with acme.sandline_model(request) as model:
            yield model
