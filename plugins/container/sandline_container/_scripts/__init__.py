"""The shell scripts that run on the engine's host, and as a container's first process."""

from importlib.resources import files


def script(*names: str) -> str:
    """Join the named scripts. Comments are removed, because the result is passed as an argument."""
    text = "".join(files(__name__).joinpath(f"{name}.sh").read_text() for name in names)
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
