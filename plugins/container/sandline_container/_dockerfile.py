"""What a Dockerfile takes from outside its build context."""

import re
from dataclasses import dataclass
from typing import Self

_COMMENT = re.compile(r"^[ \t]*#.*\n?", re.MULTILINE)
_CONTINUATION = re.compile(r"[\\`][ \t]*\r?\n")
_FROM_FLAG = re.compile(r"--(?:mount=(?:\S*,)?)?from=([^,]+)")
_URL = re.compile(r"://|^git@")


@dataclass(frozen=True)
class Inputs:
    images: list[str]
    """The images that the Dockerfile builds on or copies from."""
    is_complete: bool
    """False if the Dockerfile also downloads a URL, or names an image through a variable."""

    @classmethod
    def of(cls, dockerfile: str) -> Self:
        text = _CONTINUATION.sub("", _COMMENT.sub("", dockerfile))
        stages = {"scratch"}
        images: list[str] = []
        downloads = False
        for line in filter(str.strip, re.sub("[\"']", "", text).split("\n")):
            instruction, *words = line.split()
            operands = [word for word in words if not word.startswith("--")]
            names = [found[1] for word in words if (found := _FROM_FLAG.match(word))]
            match instruction.upper():
                case "FROM":
                    images += [name for name in operands[:1] if name.lower() not in stages]
                    stages.update(name.lower() for name in operands[2:])
                case "COPY" | "RUN":
                    images += [n for n in names if n.lower() not in stages and not n.isdecimal()]
                case "ADD":
                    downloads |= any(map(_URL.search, operands))
        known = [name for name in dict.fromkeys(images) if "$" not in name]
        return cls(known, is_complete=not downloads and set(known) == set(images))
