"""Reading this machine's /proc, whose processes may exit at any moment."""

import glob
from contextlib import suppress
from pathlib import Path


def read_all(pattern: str) -> dict[str, bytes]:
    """Read the files that match, by path. Leave out those that are gone or not ours to read."""
    files = {}
    for path in glob.glob(pattern):  # Path.glob raises if a process exits during the scan
        with suppress(OSError):
            files[path] = Path(path).read_bytes()
    return files


def processes_with(text: bytes, file: str) -> list[int]:
    """The processes that have `text` in their /proc/ID/`file`."""
    files = read_all(f"/proc/[0-9]*/{file}")
    return [int(path.split("/")[2]) for path, content in files.items() if text in content]
