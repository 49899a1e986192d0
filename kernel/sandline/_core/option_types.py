"""Types for options that several transports share, so that each is spelt one way."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sandline._core.values import Value

_T = TypeVar("_T")

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: object) -> list[object]:
    return [_as_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


Repeated = Annotated[tuple[_T, ...], BeforeValidator(_as_list)]
"""An option that may be given once or several times, as in `?file=a&file=b`."""


def _as_bytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := _SIZE.fullmatch(value.strip())):
        raise ValueError("write a size such as 512M or 2G")
    return int(Decimal(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


MemorySize = Annotated[int, Field(gt=0, lt=2**63, strict=True), BeforeValidator(_as_bytes)]
"""Bytes. `512M` and `2G` are powers of 1,024, as they are for Docker."""


def _as_mapping(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    pairs = [str(item).partition("=") for item in _as_list(value)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write NAME=VALUE")
    return {name: text for name, _, text in pairs}


def _check_variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or "\0" in value:
            raise ValueError("a name is letters, digits and _.-, and a value holds no NUL")
    return variables


Variables = Annotated[
    dict[str, str], BeforeValidator(_as_mapping), AfterValidator(_check_variables)
]
"""A mapping, which a query gives as repeated pairs: `?env=A=1&env=B=2`."""


def _check_path(path: str) -> str:
    if not path or "\0" in path:
        raise ValueError("a path cannot be empty or hold a NUL")
    return path


PathText = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_path)]
"""A path, kept as text because it may be another machine's."""


def _as_words(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else _as_list(value)
    except ValueError as error:
        raise ValueError(f"{error}; it is split as in a shell, so close each quote") from None


def _check_words(words: tuple[str, ...]) -> tuple[str, ...]:
    if not (words and words[0]) or "\0" in "".join(words):
        raise ValueError("it must start with a program, and hold no NUL")
    return words


CommandLine = Annotated[tuple[str, ...], BeforeValidator(_as_words), AfterValidator(_check_words)]
"""A program and its arguments: a list, or text that is split as in a shell, with no expansion."""


class Mount(Value):
    """A host's file or directory inside a sandbox, written `SOURCE[:/DESTINATION][:rw]`."""

    source: PathText
    destination: PathText | None = None
    """By default, where it is on the host."""
    writable: bool = False

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        source, *rest = value.split(":")
        mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "ro"
        if len(rest) > 1 or not all(map(posixpath.isabs, rest)):
            raise ValueError("write SOURCE, SOURCE:/DESTINATION, or either with :rw added")
        destination = rest[0] if rest else None
        return {"source": source, "destination": destination, "writable": mode == "rw"}
