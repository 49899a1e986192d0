import asyncio

from sandline_daytona_pty._daytona import _keep_awake


async def test_a_cancellation_that_comes_with_an_answer_is_not_lost():
    """Python 3.11's wait_for drops it, and closing would then wait for ever."""

    class Remote:
        answers = 0

        async def keep_awake(self):
            self.answers += 1
            assert self.answers == 1, "it went on"
            keeper.cancel()
            return 0

    keeper = asyncio.create_task(_keep_awake(Remote()))
    await asyncio.wait([keeper])
    assert keeper.cancelled()
