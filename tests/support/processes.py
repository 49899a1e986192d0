"""Watching this machine's processes from outside any sandbox."""

import asyncio
from pathlib import Path


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def until(condition, limit=60):
    """Wait for something that has no event to wait on."""
    async with asyncio.timeout(limit):
        while not condition():
            await asyncio.sleep(0.02)
