"""Converts the SDK's objects and field names to the JSON that the API sends."""

import base64
import enum
import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from sandline.plugin import as_count, as_list, as_object, as_text

Json = dict[str, Any]


def counts(value: Json) -> dict[str, int]:
    return {name: count for name, count in value.items() if as_count(count) is not None}


def by_kind(sent: object, cached: object, generated: object) -> dict[str, int] | None:
    """Convert either API's lists of token counts by modality to `Usage.by_kind`."""
    kinds: dict[str, int] = {}
    for key, entries in {"input_{}": sent, "cache_{}_read": cached, "output_{}": generated}.items():
        for entry in map(camel, as_list(entries)):
            modality = as_text(entry.get("modality")).lower().replace("document", "image")
            count = as_count(entry.get("tokenCount", entry.get("tokens")))
            if count and modality in ("audio", "image", "video"):
                kinds[key.format(modality)] = kinds.get(key.format(modality), 0) + count
    return kinds or None


def camel(value: object) -> Json:
    """Convert top-level keys to the API's camelCase, since the SDK dumps them in snake_case."""
    return {
        re.sub("_([a-z])", lambda found: found[1].upper(), name) if "_" in name else name: item
        for name, item in as_object(value).items()
        if item is not None
    }


def from_sdk(value: Any) -> Any:
    """Turn the SDK's objects back into the JSON that they were made from."""
    match value:
        case BaseModel():
            if getattr(value, "is_unknown", False):  # a step or event newer than the SDK
                return from_sdk(getattr(value, "raw", None))
            fields = type(value).model_fields
            return {
                (fields[name].alias if name in fields else None) or name: from_sdk(item)
                for name, item in value
                if item is not None and name != "sdk_http_response"
            }
        case dict():
            return {name: from_sdk(item) for name, item in value.items()}
        case list():
            return [from_sdk(item) for item in value]
        case enum.Enum():
            return value.value
        case str():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return value.isoformat()
    return value
