"""The values that calls return."""

from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field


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

        def __new__(cls, /, *unnamed, **fields):
            if unnamed:
                example = f"{cls.__name__}({next(iter(cls.model_fields), 'name')}=...)"
                raise TypeError(f"{cls.__name__} takes its fields by name, as in {example}")
            return object.__new__(cls)


class CommandResult(Value):
    """How a command ended and what it wrote."""

    returncode: int
    """0 to 255 as the command gave it, or 128+N if signal N ended it."""
    stdout: bytes
    stderr: bytes
    stdout_dropped: int = 0
    """Bytes that the command wrote and `stdout` does not hold."""
    stderr_dropped: int = 0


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
