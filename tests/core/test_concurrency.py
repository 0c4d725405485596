"""The asyncio helpers."""

import asyncio
import time

from reconciler.core.concurrency import gather_or_cancel, wait_event


def test_a_failure_ends_a_sibling_whose_own_timeout_fires_in_the_same_turn():
    async def polls():
        while True:
            await wait_event(asyncio.Event(), 0.02)

    async def fails():
        await asyncio.sleep(0.01)
        time.sleep(0.03)  # noqa: ASYNC251 - so that both are due at once
        raise KeyError

    async def scenario():
        ended, _ = await asyncio.wait([asyncio.ensure_future(gather_or_cancel(polls(), fails()))], timeout=10)
        return [type(task.exception()) for task in ended]

    assert asyncio.run(scenario()) == [KeyError]
