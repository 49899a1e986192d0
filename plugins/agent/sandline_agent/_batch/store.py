"""Manages the output directory, so that a batch can resume after being killed at any moment."""

import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sandline import InvalidRequest
from sandline_agent._batch.results import FILE_NAME, Key, TaskResult, as_line, key_of, read_lines
from sandline_agent._jsonl import numbered_lines


@contextmanager
def open_store(directory: Path) -> Iterator["Store"]:
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / ".lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidRequest(
                f"another batch is writing to {directory}; wait for it, or choose another --output"
            ) from None
        yield Store(directory)


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / FILE_NAME
        found = read_lines(self.path) if self.path.exists() else []
        self.rows = {key_of(row): row for row, _ in found}
        self._lines = {key_of(row): line for row, line in found}
        self._traces: set[str] = set()

    def begin(self, replacing: Collection[Key]) -> None:
        """Move these rows to `replaced.jsonl`, and drop a truncated last line."""
        (self.directory / "traces").mkdir(exist_ok=True)
        if replacing:
            archive = self.directory / "replaced.jsonl"
            old = [line for _, line in numbered_lines(archive)] if archive.exists() else []
            # Remove duplicates: after a crash between the two writes, these lines come here again.
            _rewrite(archive, dict.fromkeys([*old, *(self._lines[name] for name in replacing)]))
        for name in replacing:
            del self.rows[name], self._lines[name]
        _rewrite(self.path, self._lines.values())

    def add(self, row: TaskResult) -> None:
        with self.path.open("ab") as file:
            whole = file.tell()
            try:
                _write(file.fileno(), as_line(row))
            except OSError:
                file.truncate(whole)  # or the next row would join the broken one
                raise
        self.rows[key_of(row)] = row

    def new_trace(self, task_id: str) -> str:
        """Return an unused trace name. The hash separates ids that sanitise to the same text."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", task_id)[:40].strip("-") or "task"
        stem = f"traces/{readable}-{hashlib.sha256(task_id.encode()).hexdigest()[:16]}"
        names = (f"{stem}.{number}.jsonl" for number in itertools.count(1))
        # An attempt that is still running may not have created its file yet.
        free = (name for name in names if name not in self._traces)
        name = next(name for name in free if not os.path.lexists(self.directory / name))
        self._traces.add(name)
        return name


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
    os.fsync(descriptor)


def _rewrite(path: Path, lines: Iterable[bytes]) -> None:
    content = b"".join(lines)
    if path.exists() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("wb") as file:
            _write(file.fileno(), content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
