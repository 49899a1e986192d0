"""Recognising API keys, to keep them out of sandboxes, errors and traces."""

import os
import re
from collections.abc import Iterable

_USUAL_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
)
_SECRET_NAME = re.compile("pass|token|secret|credential|(?<!host_)key", re.IGNORECASE)
# Anything shorter is a placeholder such as lm-studio, and replacing it would garble other text.
_SHORTEST = 12


class Secrets:
    """A set of keys: `values`, plus those in `variables` and in the usual providers' variables."""

    def __init__(self, values: Iterable[str] = (), variables: Iterable[str] = ()) -> None:
        self._named = {*_USUAL_VARIABLES, *variables}
        found = {key.strip() for key in (*values, *(os.getenv(name, "") for name in self._named))}
        self._values = sorted((key for key in found if len(key) >= _SHORTEST), key=len)[::-1]

    @staticmethod
    def is_secret_name(name: str) -> bool:
        """Whether a variable or an option is named as if it held a secret."""
        return bool(_SECRET_NAME.search(name))

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets([*self._values, *other._values], self._named | other._named)

    def variables(self) -> list[str]:
        """The names of this process's environment variables that hold any of the keys."""
        return [
            name
            for name, value in os.environ.items()
            if name in self._named or any(key in value for key in self._values)
        ]

    def redact(self, text: str) -> str:
        for key in self._values:
            text = text.replace(key, "[redacted]")
        return text
