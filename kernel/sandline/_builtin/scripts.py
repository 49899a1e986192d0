"""Loading the shell scripts that run on the far side."""

import functools
from pathlib import Path


@functools.cache
def script(*names: str) -> str:
    """Join scripts, named from the package's root, without their comments and indentation."""
    text = "".join((Path(__file__).parent / name).read_text("ascii") for name in names)
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"
