"""What goes to a model and what comes back, in terms that fit every provider."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sandline._core.values import Bytes, Value

StopReason = Literal[
    "done",
    "tool_calls",
    "length",
    "paused",
    "blocked",
    "malformed_tool_call",
    "empty",
    "context_overflow",
    "error",
]
FAILURES: frozenset[StopReason] = frozenset(
    ["blocked", "malformed_tool_call", "empty", "context_overflow", "error"]
)


class Image(Value):
    """A picture for the model to see."""

    data: Bytes = Field(repr=False, min_length=1)
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]


class ToolCall(Value):
    """A complete tool call that the model wants run."""

    id: str
    """Sandline generates one if the provider gave none, or gave one that is in use."""
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class Usage(Value):
    """Token counts. None means that the provider did not say."""

    input_tokens: int | None = None
    """All input, cached or not."""
    cached_tokens: int | None = None
    """The part of the input that was read from a cache."""
    cache_write_tokens: int | None = None
    """The part of the input that was written to a cache, where that is billed."""
    output_tokens: int | None = None
    """All output, reasoning included."""
    reasoning_tokens: int | None = None
    by_kind: dict[str, int] | None = None
    """The parts of these counts that may have a price of their own, where there are any.

    The keys are `cache_write_1h`, `input_KIND`, `output_KIND` and `cache_KIND_read`. KIND is
    `audio`, `image` or `video`.
    """

    @classmethod
    def total(cls, usages: Iterable["Usage"]) -> Self:
        """Sum the counts. A total is None if any of its parts is None, or if there are no parts."""
        rows = [usage.model_dump() for usage in usages]
        kinds: Counter[str] = Counter()
        for row in rows:
            kinds.update(row["by_kind"])
        columns = {n: [row[n] for row in rows] for n in cls.model_fields if n != "by_kind"}
        sums = {name: sum(c) for name, c in columns.items() if c and None not in c}
        return cls(**sums, by_kind=dict(kinds) if kinds and sums else None)


class AgentStep(Value):
    """One reply of a model. `stop_reason` says what may be done with it."""

    stop_reason: StopReason
    finish_reason: str | None = None
    """The provider's own finish reason, unchanged."""
    text: str = ""
    """The reply's text, even if it was cut short. It is an answer only if `stop_reason` is `done`.
    """
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    error: str | None = None
    usage: Usage = Field(default_factory=lambda: Usage())
    provider: str | None = None
    model: str | None = None
    endpoint: str | None = None
    """The host that served the request, unless it is the vendor's. If set, list prices do not
    apply.
    """
    service_tier: str | None = None
    """The tier that the reply says it was served in, such as `priority`."""
    speed: str | None = None
    """The speed that the reply says it was served at, such as `fast`."""
    attempts: int = 1
    """How many requests were made, including retries."""
    prompt_token_ids: tuple[int, ...] | None = Field(default=None, repr=False)
    """These three are set if they were asked for and the server gave them."""
    token_ids: tuple[int, ...] | None = Field(default=None, repr=False)
    logprobs: tuple[float, ...] | None = Field(default=None, repr=False)
    """One for each token of the reply."""
    turn: Any = Field(default=None, repr=False)
    """The reply in the provider's own JSON, to send back in later requests. Only its plugin reads
    it.
    """

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.tool_calls) != (self.stop_reason == "tool_calls"):
            raise ValueError("a step has tool_calls exactly when its stop_reason is 'tool_calls'")
        if bool(self.error) != (self.stop_reason in FAILURES):
            failures = ", ".join(sorted(FAILURES))
            raise ValueError(f"a step has an error exactly when its stop_reason is in: {failures}")
        if len({call.id for call in self.tool_calls}) != len(self.tool_calls):
            raise ValueError("each tool call of a step needs an id of its own")
        return self


class SystemMessage(Value):
    """The system prompt. If a history has several, they are joined and sent first."""

    text: str
    role: Literal["system"] = "system"


class UserMessage(Value):
    text: str
    role: Literal["user"] = "user"
    images: tuple[Image, ...] = ()


class ToolResult(Value):
    """The result of one tool call of the preceding step."""

    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


class ToolSpec(Value):
    """The description of a tool that the model may call."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    """A JSON Schema of the arguments."""


Message = UserMessage | SystemMessage | AgentStep | ToolResult
