"""Detects whether a reply came from generateContent or Interactions, and parses it."""

from sandline import AgentStep
from sandline.plugin import StepDraft, as_list, as_object, as_text
from sandline_gemini._content_reply import first_candidate, read_content
from sandline_gemini._interaction_reply import read_interaction
from sandline_gemini._json import Json, from_sdk

_INTERACTION_FIELDS = {"event_type", "steps", "status", "errors"}


def normalize(body: object) -> AgentStep:
    draft = StepDraft()
    chunks = list(draft.objects(from_sdk(body if isinstance(body, list) else [body])))
    is_interaction = any(
        _INTERACTION_FIELDS & chunk.keys() and "candidates" not in chunk for chunk in chunks
    )
    (read_interaction if is_interaction else read_content)(chunks, draft)
    return draft.build()


def streamed_text(chunk: Json) -> str:
    step = as_object(chunk.get("step"))
    parts = [
        *as_list(as_object(first_candidate(chunk).get("content")).get("parts")),
        *as_list(step.get("content") if step.get("type") == "model_output" else None),
        chunk.get("delta"),
    ]
    said = (p for p in map(as_object, parts) if p.get("type") in ("text", None))
    return "".join(as_text(part.get("text")) for part in said if not part.get("thought"))
