"""Maps Gemini's finish reasons, statuses and error codes to Sandline's stop reasons."""

from sandline import StopReason

FINISH_REASONS: dict[str, StopReason] = {
    "STOP": "done",  # Gemini also sends this after tool calls
    "MAX_TOKENS": "length",
    "CONTINUATION": "paused",
    "MALFORMED_FUNCTION_CALL": "malformed_tool_call",
    "UNEXPECTED_TOOL_CALL": "malformed_tool_call",
    "BLOCKLIST": "blocked",
    "ESCALATION": "blocked",
    "IMAGE_PROHIBITED_CONTENT": "blocked",
    "IMAGE_RECITATION": "blocked",
    "IMAGE_SAFETY": "blocked",
    "LANGUAGE": "blocked",
    "MODEL_ARMOR": "blocked",
    "PROHIBITED_CONTENT": "blocked",
    "PUP_LIMITED_DISABLED": "blocked",
    "RECITATION": "blocked",
    "SAFETY": "blocked",
    "SPII": "blocked",
    "FINISH_REASON_UNSPECIFIED": "error",
    "IMAGE_OTHER": "error",
    "MALFORMED_RESPONSE": "error",
    "MISSING_THOUGHT_SIGNATURE": "error",
    "NO_IMAGE": "error",
    "OTHER": "error",
    "TOO_MANY_TOOL_CALLS": "error",
}

STATUSES: dict[str, StopReason] = {
    "completed": "done",
    "requires_action": "tool_calls",
    "incomplete": "length",
    "budget_exceeded": "length",
    "requires_continuation": "paused",
    "cancelled": "error",
    "failed": "error",
    "idle": "error",
    "in_progress": "error",
    "queued": "error",
}

# The SDK lists no error codes for Interactions. A code not listed here becomes "error".
ERROR_CODES: dict[str, StopReason] = {
    "malformed_tool_call": "malformed_tool_call",
    **{
        word.lower(): meaning
        for word, meaning in FINISH_REASONS.items()
        if meaning in ("blocked", "malformed_tool_call")
    },
}
