"""Reply bodies that were collected from public repositories. They are kept outside this one."""

import json
from pathlib import Path

from sandline import AgentStep, normalize_step

BODIES = Path(__file__).parents[3] / "shared/provider-responses"
EXPECTED = json.loads((BODIES / "expected.json").read_text()) if BODIES.is_dir() else {}


def collected(provider):
    return [name for name in EXPECTED if name.startswith(provider)]


def check(name, stop_reason):
    facts, step = EXPECTED[name], normalize_step(name.split("/")[0], (BODIES / name).read_bytes())
    assert (step.stop_reason, step.finish_reason) == (stop_reason, facts["raw_finish_reason"])
    offered = facts["tool_calls_in_body"] if stop_reason == "tool_calls" else []
    assert [call.name for call in step.tool_calls] == offered
    assert bool(step.text) == facts["has_text"]
    assert facts["http_error"] or step.usage.output_tokens
    assert "cannot read" not in (step.error or "")
    assert AgentStep.model_validate_json(step.model_dump_json()) == step
