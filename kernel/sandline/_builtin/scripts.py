"""Loading the shell scripts that run inside the sandbox."""

import functools
from pathlib import Path


@functools.cache
def script(*names: str) -> str:
    """Join scripts, given by their paths from here, and strip comments and indentation."""
    text = "".join((Path(__file__).parent / name).read_text("ascii") for name in names)
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"
