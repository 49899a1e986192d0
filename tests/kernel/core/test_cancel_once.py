"""`cancel_once`, under asyncio's cancellation and anyio's."""

import asyncio
import sys

import anyio
import pytest

from sandline.plugin import cancel_once


async def cleans_up_slowly(events):
    try:
        await asyncio.Event().wait()
    finally:
        for _ in range(10):
            await asyncio.sleep(0)
        events.append("cleaned up")


async def test_it_passes_on_a_result_or_an_error():
    assert await cancel_once(asyncio.sleep(0, "result")) == "result"
    with pytest.raises(TimeoutError):
        await cancel_once(asyncio.wait_for(asyncio.Event().wait(), 0))


async def test_a_cancelled_anyio_scope_does_not_interrupt_clean_up():
    events = []
    with anyio.move_on_after(0) as scope:
        await cancel_once(cleans_up_slowly(events))
    assert (scope.cancelled_caught, events) == (True, ["cleaned up"])


async def test_it_does_not_need_anyio(monkeypatch):
    events = []
    monkeypatch.delitem(sys.modules, "anyio")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await cancel_once(cleans_up_slowly(events))
    assert events == ["cleaned up"]
