"""Helpers for asyncio: limited concurrency, cancellation, and running work in other threads."""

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

_MAX_CONCURRENCY = 16


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[R]]) -> list[R]:
    """Call `action` on each of `items`, with limited concurrency, and return the results in order.

    If a call raises an exception, the remaining calls are cancelled.
    """
    pending = list(enumerate(items))
    queue = iter(pending)
    results: dict[int, R] = {}

    async def worker() -> None:
        for index, item in queue:
            results[index] = await action(item)

    await gather_or_cancel(*(worker() for _ in range(min(_MAX_CONCURRENCY, len(pending)))))
    return [results[index] for index, _ in pending]


async def gather_or_cancel(*work: Awaitable[object]) -> None:
    """Run awaitables concurrently. If one fails, cancel the others and raise the first exception.

    Unlike a TaskGroup, this function does not wrap the exception in an ExceptionGroup.
    """
    tasks = [asyncio.ensure_future(awaitable) for awaitable in work]
    try:
        await asyncio.gather(*tasks)
    except BaseException as error:
        # If this task was cancelled, gather() has cancelled the others. A second cancellation would
        # interrupt their clean-up.
        current = asyncio.current_task()
        already_cancelled = isinstance(error, asyncio.CancelledError) and current and current.cancelling()
        if not already_cancelled:
            for task in tasks:
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def wait_event(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or `seconds` have passed, and then clear the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def run_to_completion(work: Awaitable[None]) -> None:
    """Run `work` to completion. If the caller is cancelled, the cancellation waits until `work` ends."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def in_thread(work: Callable[[], T]) -> T:
    """Run a blocking function in a new thread. If the caller is cancelled, the thread keeps running."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as failure:
                result.set_exception(failure)

    # A daemon thread, because an executor's thread would delay our exit until a hung fetch ends.
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def run_on_own_loop(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` on a separate event loop in a new thread, so that the caller's loop is not blocked.

    If the caller is cancelled, `work` is cancelled too, and the caller waits until `work` has cleaned up.
    """
    cancelled: Future[None] = Future()

    async def until_cancelled() -> None:
        task = asyncio.ensure_future(work())
        await asyncio.wait([task, asyncio.wrap_future(cancelled)], return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = asyncio.ensure_future(in_thread(lambda: asyncio.run(until_cancelled())))
    try:
        await asyncio.shield(thread)
    except asyncio.CancelledError:
        cancelled.set_result(None)
        await thread
        raise


def threadsafe_callback(function: Callable[P, object]) -> Callable[P, None]:
    """Wrap `function` in a callback that is safe to call from any thread.

    The callback schedules `function` on the event loop that is running now.
    """
    loop = asyncio.get_running_loop()

    def post(*args: P.args, **kwargs: P.kwargs) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            loop.call_soon_threadsafe(partial(function, *args, **kwargs))

    return post
