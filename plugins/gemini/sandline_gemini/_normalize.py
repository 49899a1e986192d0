"""Telling the two APIs' replies apart."""

from sandline import AgentStep
from sandline.plugin import StepDraft
from sandline_gemini._content_reply import read_content
from sandline_gemini._interaction_reply import read_interaction
from sandline_gemini._json import from_sdk

_INTERACTION_FIELDS = {"event_type", "steps", "status", "errors"}


def normalize(body: object) -> AgentStep:
    chunks = from_sdk(body if isinstance(body, list) else [body])
    objects = [chunk for chunk in chunks if isinstance(chunk, dict)]
    is_interaction = any(
        _INTERACTION_FIELDS & chunk.keys() and "candidates" not in chunk for chunk in objects
    )
    draft = StepDraft()
    (read_interaction if is_interaction else read_content)(objects, draft)
    # A chunk that cannot be read may have held anything, so the rest is no complete reply.
    if strays := [chunk for chunk in chunks if not isinstance(chunk, dict) and chunk != "[DONE]"]:
        kind = type(strays[0]).__name__
        draft.fail(f"the reply holds a {kind} where a decoded JSON object belongs")
    return draft.build()
