"""Work side by side: many requests at once but not all, and what must not hold up the event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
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

    await gather_or_cancel(*(work() for _ in range(min(WIDTH, len(pending)))))
    return [results[index] for index, _ in pending]


async def gather_or_cancel(*work: Awaitable[object]) -> None:
    """Like a TaskGroup, but raises the first exception as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    except BaseException as end:
        # Our own cancellation has been passed on, and a second would cut their clean-up short.
        this = asyncio.current_task()
        passed_on = isinstance(end, asyncio.CancelledError) and this is not None and this.cancelling()
        for task in () if passed_on else tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def wait_event(event: asyncio.Event, within: float | None) -> None:
    """Waits for the event, at most that many seconds, and clears it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    event.clear()


async def to_the_end(work: Awaitable[None]) -> None:
    """A cancellation waits for it."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def in_thread(work: Callable[[], T]) -> T:
    """In a thread, which a cancellation abandons."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as failure:
                result.set_exception(failure)

    # A daemon and not an executor's thread, which would hold up our exit until a hung fetch ends.
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def apart(work: Callable[[], Awaitable[None]]) -> None:
    """On an event loop of its own, so that its computing delays nothing here. A cancellation unwinds it."""
    cancelled: Future[None] = Future()

    async def until_cancelled() -> None:
        task = asyncio.ensure_future(work())
        await asyncio.wait([task, asyncio.wrap_future(cancelled)], return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    ended = asyncio.ensure_future(in_thread(lambda: asyncio.run(until_cancelled())))
    try:
        await asyncio.shield(ended)
    except asyncio.CancelledError:
        cancelled.set_result(None)
        await ended
        raise


def posting(function: Callable[P, object]) -> Callable[P, None]:
    """Any thread may call the result, and the function then runs on this event loop."""
    loop = asyncio.get_running_loop()

    def post(*arguments: P.args, **named: P.kwargs) -> None:
        with suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(partial(function, *arguments, **named))

    return post
