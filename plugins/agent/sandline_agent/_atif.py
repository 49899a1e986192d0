"""Converts a trace to ATIF, the trajectory format that Harbor's tools read."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sandline import Image, InvalidRequest
from sandline_agent._events import Event, FollowUp, Result, RunResult, Start, Step

Json = dict[str, Any]


def as_atif(events: Sequence[Event], directory: Path | None) -> str:
    """Return the trajectory as JSON. Images are saved under `directory`, where it is to be kept."""
    atif: Json = {"schema_version": "ATIF-v1.8", "extra": {"status": "unfinished"}}
    steps: list[Json] = []
    callers: dict[str, Json] = {}

    def add(event: Event, source: str, message: str, **fields: object) -> None:
        place = {"step_id": len(steps) + 1, "timestamp": event.time.isoformat()}
        steps.append(place | _known(source=source, message=message, **fields))

    for event in events:
        match event:
            case Start():
                atif["agent"] = _agent(event.model)
                if event.system:
                    add(event, "system", event.system)
                add(event, "user", event.prompt)
            case FollowUp():
                add(event, "user", event.text)
            case Step(role="responder"):  # only an agent's step may have metrics of its own
                extra = _outcome(event) | {"role": "responder", "metrics": _metrics(event)}
                add(event, "system", event.step.text, extra=extra)
            case Step():
                add(event, "agent", event.step.text, **_reply(event))
                callers |= {call.id: steps[-1] for call in event.step.tool_calls}
            case Result():
                # An ACP agent's calls overlap, so a result can follow a later call's step.
                caller = callers.get(event.result.call_id)
                observation = (caller or steps[-1]).setdefault("observation", {"results": []})
                observation["results"].append(_result(event, bool(caller), directory))
            case RunResult():
                atif["extra"] = event.model_dump(exclude={"type", "time"})
                atif["final_metrics"] = _known(
                    total_prompt_tokens=event.usage.input_tokens,
                    total_completion_tokens=event.usage.output_tokens,
                    total_cached_tokens=event.usage.cached_tokens,
                    total_cost_usd=event.cost and event.cost.usd,
                    total_steps=len(steps),
                )
    return json.dumps(atif | {"steps": steps}) + "\n"


def _agent(model: str) -> Json:
    # A trace does not say which version of the agent wrote it.
    if model.startswith("acp:"):
        return {"name": model, "version": "unknown"}
    return {"name": "sandline", "version": "unknown", "model_name": model}


def _reply(event: Step) -> Json:
    calls = [
        {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments}
        for call in event.step.tool_calls
    ]
    return {
        "model_name": event.step.model,
        "reasoning_content": event.step.reasoning or None,
        "tool_calls": calls or None,
        "metrics": _metrics(event) or None,
        "extra": _outcome(event),
    }


def _outcome(event: Step) -> Json:
    return _known(**event.step.model_dump(include={"stop_reason", "finish_reason", "error"}))


def _metrics(event: Step) -> Json:
    step = event.step
    return _known(
        prompt_tokens=step.usage.input_tokens,
        completion_tokens=step.usage.output_tokens,
        cached_tokens=step.usage.cached_tokens,
        cost_usd=event.cost and event.cost.usd,
        prompt_token_ids=step.prompt_token_ids,
        completion_token_ids=step.token_ids,
        logprobs=step.logprobs,
    )


def _result(event: Result, has_call: bool, directory: Path | None) -> Json:
    result = event.result
    images = [{"type": "image", "source": _saved(image, directory)} for image in result.images]
    return _known(
        source_call_id=result.call_id if has_call else None,
        content=[{"type": "text", "text": result.text}, *images] if images else result.text,
        extra={"is_error": result.is_error},
    )


def _saved(image: Image, directory: Path | None) -> Json:
    if directory is None:
        raise InvalidRequest("the trace has images, which ATIF keeps in files; add --output FILE")
    suffix = image.media_type.removeprefix("image/")
    path = f"images/{hashlib.sha256(image.data).hexdigest()[:32]}.{suffix}"
    (directory / "images").mkdir(exist_ok=True)
    (directory / path).write_bytes(image.data)
    return {"media_type": image.media_type, "path": path}


def _known(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
