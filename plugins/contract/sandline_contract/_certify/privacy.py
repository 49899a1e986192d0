"""Masks secrets in reports and certificates."""

import os
from urllib.parse import quote

from sandline.plugin import Secrets, Target

_SHORTEST_VARIABLE = 8
"""A shorter value is probably a flag such as `1`, and masking it would garble unrelated text."""


def secrets_of(*targets: str | None) -> list[str]:
    """Return passwords, and the values of options and variables whose names suggest a secret."""
    found = [
        value
        for name, value in os.environ.items()
        if Secrets.is_secret_name(name) and len(value) >= _SHORTEST_VARIABLE
    ]
    for target, options in map(Target.parse, filter(None, targets)):
        found += [target.password.get_secret_value()] if target.password else []
        found += [str(value) for name, value in options.items() if Secrets.is_secret_name(name)]
    return found


def hide(text: str, secrets: list[str]) -> str:
    forms = {
        form for secret in secrets for form in (secret, quote(secret, safe=""), repr(secret)[1:-1])
    }
    for form in sorted(filter(None, forms), key=len, reverse=True):
        text = text.replace(form, "***")
    return text
