"""Parses an Interactions reply. Stream events are first merged into one complete reply."""

import json

from sandline import Usage
from sandline.plugin import CallDraft, GrowingText, StepDraft, as_list, as_object, as_text
from sandline_gemini._json import Json, by_kind, counts
from sandline_gemini._reasons import ERROR_CODES, STATUSES

_MEDIA = ("image", "audio", "video", "document")


def read_interaction(chunks: list[Json], draft: StepDraft) -> None:
    stream = _Stream()
    for chunk in chunks:
        stream.add(chunk)
    whole = stream.whole
    steps = list(stream.steps.values()) or [as_object(step) for step in as_list(whole.get("steps"))]
    # An interaction fetched later also lists its inputs. Only the steps after the last input
    # belong to this turn.
    inputs = [n for n, s in enumerate(steps) if s.get("type") in ("user_input", "function_result")]
    steps = steps[inputs[-1] + 1 :] if inputs else steps

    errors = stream.errors + as_list(whole.get("errors"))
    unfinished = set(map(id, stream.open.values()))
    for step in steps:
        _read_step(step, draft, complete=id(step) not in unfinished)
        if step.get("type") == "model_output" and step.get("error"):
            errors.append(step["error"])
    for error in errors:
        draft.note_error(error, ERROR_CODES)
    if not stream.ended:
        draft.fail("the stream ended before the interaction was complete")
    if status := whole.get("status"):
        draft.finish(str(status), STATUSES)
    draft.model = as_text(whole.get("model")) or None
    draft.usage = _usage(as_object(whole.get("usage")))
    draft.service_tier = as_text(whole.get("service_tier"))
    draft.turn = {"steps": steps, "continuation": whole.get("continuation_token")}


def _read_step(step: Json, draft: StepDraft, complete: bool) -> None:
    match step.get("type"):
        case "thought":
            draft.reasoning += _texts(step.get("summary"))
        case "model_output":
            draft.text += _texts(step.get("content"))
            kinds = [as_object(item).get("type") for item in as_list(step.get("content"))]
            draft.has_media |= any(kind in _MEDIA for kind in kinds)
        case "function_call":
            call = CallDraft(step.get("name"), step.get("id"), step.get("arguments"), complete)
            draft.calls.append(call)
            if isinstance(call.arguments, str | GrowingText):
                step["arguments"] = _decoded(as_text(call.arguments))


def _decoded(text: str) -> object:
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text  # the kernel rejects the call as malformed, so this is never sent back


def _texts(content: object) -> list[str]:
    return [as_text(as_object(item).get("text")) for item in as_list(content)]


class _Stream:
    def __init__(self) -> None:
        self.whole: Json = {}
        self.steps: dict[tuple[int, str], Json] = {}
        self.open: dict[tuple[int, str], Json] = {}
        self.errors: list[object] = []
        self.ended = False
        self._segment = 0  # a continued interaction numbers its steps from 0 again

    def add(self, event: Json) -> None:
        key = self._segment, str(event.get("index"))
        if event.get("error") is not None or event.get("event_type") == "error":
            self.errors.append(event.get("error") or "")
        match event.get("event_type"):
            case None:
                self.whole |= event
                self.ended = True
            case "interaction.created" | "interaction.completed" as kind:
                self.whole |= as_object(event.get("interaction"))
                self.ended = kind == "interaction.completed"
                self._segment += 1
            case "interaction.status_update":
                self.whole["status"] = event.get("status")
            case "step.start":
                step = as_object(event.get("step"))
                if not step.get("signature"):
                    step.pop("signature", None)
                self.steps[key] = self.open[key] = step
            case "step.delta" if key in self.steps:
                _extend(self.steps[key], as_object(event.get("delta")))
            case "step.delta":
                self.errors.append("the stream continues a step that it never started")
            case "step.stop":
                self.open.pop(key, None)


def _extend(step: Json, delta: Json) -> None:
    match delta.get("type"):
        case "arguments_delta":
            piece = as_text(delta.get("arguments"))
            step["arguments"] = GrowingText.join(step.get("arguments"), piece)
        case "thought_signature":
            step["signature"] = delta.get("signature")
        case "thought_summary":
            _append(step, "summary", as_object(delta.get("content")))
        case kind if kind == "text" or kind in _MEDIA:
            _append(step, "content", delta)
        case kind if kind == step.get("type"):  # a step of a server-side tool
            step |= delta


def _append(step: Json, field: str, item: Json) -> None:
    items = step[field] = as_list(step.get(field))
    last = as_object(items[-1]) if items else {}
    if last.get("type") == item.get("type") == "text" and item.keys() == {"type", "text"}:
        last["text"] = GrowingText.join(last.get("text"), as_text(item["text"]))
    else:
        items.append(item)


def _usage(usage: Json) -> Usage:
    tokens = counts(usage)
    sent, answer, thoughts = (
        tokens.get(f"total_{name}_tokens") for name in ("input", "output", "thought")
    )
    return Usage(
        input_tokens=None if sent is None else sent + tokens.get("total_tool_use_tokens", 0),
        cached_tokens=tokens.get("total_cached_tokens"),
        output_tokens=None if answer is thoughts is None else (answer or 0) + (thoughts or 0),
        reasoning_tokens=thoughts,
        by_kind=by_kind(
            *(usage.get(f"{n}_tokens_by_modality") for n in ("input", "cached", "output"))
        ),
    )
