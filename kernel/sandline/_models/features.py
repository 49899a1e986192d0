"""What a provider declares in `model_features`, and refusing what it would silently drop."""

import inspect
import re
from collections.abc import Sequence

from sandline._core.errors import InvalidRequest, Unsupported
from sandline._core.model_requests import ModelOptions
from sandline._core.model_values import Message, ToolResult, ToolSpec, UserMessage
from sandline._models.secrets import Secrets


class Features:
    def __init__(self, provider: str, plugin: object) -> None:
        self._provider = provider
        self._declared = frozenset(getattr(plugin, "model_features", ()))

    def __contains__(self, feature: str) -> bool:
        return feature in self._declared

    def check_options(self, options: ModelOptions) -> None:
        if _headers(options):
            self._require("extra_headers")

    def check_step(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], tool_choice: str | None
    ) -> None:
        if any(isinstance(m, UserMessage | ToolResult) and m.images for m in history):
            self._require("images")
        if tool_choice is None:
            return
        self._require("tool_choice")
        choices = ["auto", "none", *(["required"] if tools else []), *(t.name for t in tools)]
        if tool_choice not in choices:
            raise InvalidRequest(
                f"tool_choice {tool_choice!r} does not fit the tools; use one of {choices}"
            )

    def _require(self, feature: str) -> None:
        if feature not in self:
            raise Unsupported(
                f"the {self._provider} provider does not take {feature}; leave that out, or use a "
                "provider that declares it in model_features"
            )


def header_values(options: ModelOptions, *, only_keys: bool) -> list[str]:
    """The values of `extra_headers`, each also without a scheme such as `Bearer`."""
    values = [
        value
        for name, value in _headers(options).items()
        if not only_keys or Secrets.is_secret_name(name) or re.search("(?i)auth|cookie", name)
    ]
    return [*values, *(value.rpartition(" ")[2] for value in values)]


def _headers(options: ModelOptions) -> dict[str, str]:
    """A plugin that defines an option of this name for itself also handles it itself."""
    owner = next(c for c in type(options).__mro__ if "extra_headers" in inspect.get_annotations(c))
    headers = options.extra_headers if owner is ModelOptions else {}
    return {name: value.get_secret_value() for name, value in headers.items()}
