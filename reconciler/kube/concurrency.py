"""Many requests at once, but not all at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

WIDTH = 16


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[R]]) -> list[R]:
    """The results, in the order of the items. The first exception cancels the rest."""
    pending = list(enumerate(items))
    queue = iter(pending)
    results: dict[int, R] = {}

    async def work() -> None:
        for index, item in queue:
            results[index] = await action(item)

    await together(*(work() for _ in range(min(WIDTH, len(pending)))))
    return [results[index] for index, _ in pending]


async def together(*work: Awaitable[object]) -> None:
    """Like a TaskGroup, but raises the first exception as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():  # a second cancellation would cut its clean-up short
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def woken(event: asyncio.Event, within: float | None) -> None:
    """Waits for the event, at most that many seconds, and clears it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    event.clear()
