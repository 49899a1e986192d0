"""Maps servers' finish reasons and error codes, in lower case, to Sandline's stop reasons."""

from sandline import StopReason

_BY_MEANING: dict[StopReason, str] = {
    # A proxy for another vendor's model may pass on that vendor's finish reasons.
    "done": "stop end_turn eos eos_token stop_sequence",
    "tool_calls": "tool_calls function_call tool_use",
    "length": "length incomplete max_output_tokens max_tokens model_context_window_exceeded "
    "model_length",
    "malformed_tool_call": "malformed_function_call schema_enforcement_failed unexpected_tool_call",
    "blocked": "content_filter blocklist content_filtered guardrail_intervened prohibited_content "
    "recitation refusal safety spii",
    "error": "error abort cancelled failed insufficient_system_resource malformed_response other",
}
FINISH_REASONS = {name: meaning for meaning, names in _BY_MEANING.items() for name in names.split()}

ERROR_CODES: dict[str, StopReason] = {
    "tool_use_failed": "malformed_tool_call",
    "content_filter": "blocked",
    "content_policy_violation": "blocked",
    "bio_policy": "blocked",
    "image_content_policy_violation": "blocked",
    "misalignment_policy_violation": "blocked",
}

ERROR_STATUSES = {"insufficient_quota": 402, "rate_limit_exceeded": 429, "server_error": 500}


def meaning_of(reason: str) -> StopReason | None:
    """Return the stop reason for a finish reason, or None if it is unknown.

    Gemini's endpoint sends two-part reasons: `function_call_filter: MALFORMED_FUNCTION_CALL`.
    """
    kind, _, detail = reason.lower().partition(":")
    if not detail:
        return FINISH_REASONS.get(kind)
    meanings = (FINISH_REASONS.get(part.strip()) for part in (kind, detail))
    return next((m for m in meanings if m not in (None, "done", "tool_calls")), None)
