"""The values that calls return."""

import base64
import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    field_serializer,
    field_validator,
)

from sandline._core.usage_errors import SuggestsAlternatives


class Value(BaseModel):
    """The base of Sandline's values: frozen, and unchanged by a round trip through JSON.

    Validation errors do not quote the input, which may be secret.
    """

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,  # keeps `import sandline` quick
    )

    if not TYPE_CHECKING:
        # Reject unknown fields in constructor calls only. Validating stored data does not pass
        # fields to `__new__`, so data that a later release wrote still loads.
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


Bytes = Annotated[
    bytes,
    PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json"),
    WithJsonSchema({"type": "string", "format": "base64", "contentEncoding": "base64"}),
]
"""Standard base64 in JSON. `b64decode` silently drops parts of pydantic's URL-safe variant."""


class CommandResult(SuggestsAlternatives, Value):
    """How a command ended and what it wrote."""

    returncode: int
    """The command's exit status (0 to 255), or 128+N if signal N killed it."""
    stdout: Bytes
    stderr: Bytes
    stdout_dropped: int = 0
    """How many bytes of output were left out of `stdout` by truncation."""
    stderr_dropped: int = 0
    oom_killed: bool | None = None
    """Whether the memory limit killed a process of this command. None if that cannot be known."""


class Job(Value):
    """A command that outlives its client, as it was when the sandbox was asked."""

    id: str
    command: tuple[str, ...] = Field(repr=False)
    started: datetime
    returncode: int | None = None
    """None while it runs, or if it is lost."""
    timed_out: bool = False
    lost: bool = False
    """Its supervisor was killed or its machine restarted, so nothing else is known of it."""
    stdout_dropped: int = 0
    """How many of the first bytes of stdout are no longer kept."""
    stderr_dropped: int = 0


class FileInfo(Value):
    """A file, directory or link in the sandbox. Times are seconds since 1970, as in `os.stat`."""

    name: str
    """The last part of the path. Bytes that are not UTF-8 are escaped as by `os.fsdecode`."""
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    """The permission bits, such as 0o644, with the set-id and sticky bits."""
    modified: float
    accessed: float | None = None
    uid: int | None = None
    gid: int | None = None
    links: int | None = None
    file_type: int | None = None
    """One of `stat.S_IFIFO` and its like, which tells the kinds of `other` apart."""

    @field_serializer("name", when_used="json")
    def _escape(self, name: str) -> str:
        """JSON cannot hold a stray byte, so write it as /ff. No name has a slash."""
        return re.sub("[\udc80-\udcff]", lambda byte: f"/{ord(byte[0]) - 0xDC00:x}", name)

    @field_validator("name")
    @classmethod
    def _unescape(cls, name: str) -> str:
        if "/" not in name:
            return name
        return re.sub("/([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), name)


class Receipt(Value):
    """Proof of a write: the size and hash of the file, measured inside the sandbox."""

    size: int
    """In bytes."""
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    atomic: bool
    """True if a temporary file was renamed into place; False if it was overwritten in place."""


class Transfer(Value):
    """What an upload or a download copied and verified."""

    files: int
    """Regular files; directories and symbolic links are not counted."""
    size: int
    """The total size of those files, in bytes."""
