"""Harbor reads and writes in what it downloads, and would follow a link to the host's files."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def without_escaping_links(tree: Path, logger: logging.Logger) -> Iterator[None]:
    """Remove the links that the block adds to `tree` and that lead out of it."""
    before = _escaping(tree)
    try:
        yield
    finally:
        for link, _ in _escaping(tree) - before:
            logger.warning("Left out %r, a link that leads out of its tree.", str(link))
            link.unlink()


def _escaping(tree: Path) -> set[tuple[Path, Path]]:
    ends = {(path, Path(os.path.realpath(path))) for path in tree.rglob("*") if path.is_symlink()}
    return {(link, end) for link, end in ends if not end.is_relative_to(os.path.realpath(tree))}
