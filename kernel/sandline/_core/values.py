"""The values that calls return."""

import base64
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from sandline._core.usage_errors import SuggestsAlternatives


class Value(BaseModel):
    """Frozen, safe through JSON, and silent about its input in validation errors."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,  # keeps `import sandline` quick
    )

    if not TYPE_CHECKING:
        # Only a call comes here with fields, so stored data may hold those of a later release.
        def __new__(cls, /, *unnamed, **fields):
            known = cls.model_fields
            if unnamed:
                example = f"{cls.__name__}({next(iter(known), 'name')}=...)"
                raise TypeError(f"{cls.__name__} takes its fields by name, as in {example}")
            if (unknown := fields.keys() - known.keys()) and not _takes_other_names(cls):
                listed = f"its fields are {', '.join(known)}"
                raise TypeError(f"{cls.__name__} has no field {min(unknown)!r}; {listed}")
            return object.__new__(cls)


def _takes_other_names(model: type[BaseModel]) -> bool:
    has_aliases = any(field.validation_alias for field in model.model_fields.values())
    return has_aliases or "extra" in model.model_config


class CommandResult(SuggestsAlternatives, Value):
    """How a command ended and what it wrote."""

    returncode: int
    """0 to 255 as the command gave it, or 128+N if signal N ended it."""
    stdout: bytes
    stderr: bytes
    stdout_dropped: int = 0
    """Bytes that the command wrote and `stdout` does not hold."""
    stderr_dropped: int = 0
    oom_killed: bool | None = None
    """Whether the memory limit killed a process of this command. None if that cannot be known."""

    @field_serializer("stdout", "stderr", when_used="json")
    def _as_base64(self, data: bytes) -> str:
        """Pydantic's is URL-safe, and `base64.b64decode` would drop parts of it without a word."""
        return base64.b64encode(data).decode()


class Receipt(Value):
    """Proof of a write: what the far side measured on its own disk."""

    size: int
    """In bytes."""
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    atomic: bool
    """Whether the file was renamed into place, rather than overwritten where it lay."""


class Transfer(Value):
    """What an upload or a download copied and verified."""

    files: int
    """Regular files; directories and symbolic links are not counted."""
    size: int
    """Their bytes."""
