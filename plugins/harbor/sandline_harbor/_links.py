"""Removes unsafe symlinks from downloads.

Harbor reads and writes files in the directories that it downloads. A symlink from the sandbox could
redirect those reads and writes to other files on this machine.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def without_escaping_links(tree: Path, logger: logging.Logger) -> Iterator[None]:
    """Remove each symlink that the block adds to `tree` and that points outside `tree`."""
    before = _escaping(tree)
    try:
        yield
    finally:
        for link, _ in _escaping(tree) - before:
            logger.warning("Left out %r, a symlink that points outside the download.", str(link))
            link.unlink()


def _escaping(tree: Path) -> set[tuple[Path, Path]]:
    ends = {(path, Path(os.path.realpath(path))) for path in tree.rglob("*") if path.is_symlink()}
    return {(link, end) for link, end in ends if not end.is_relative_to(os.path.realpath(tree))}
