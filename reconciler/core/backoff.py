"""Exponential back-off for retries."""


def next_delay(previous: float, *, longest: float, first: float = 1) -> float:
    """Return the seconds to wait before the next retry: twice the previous delay, within the limits.

    `previous` is 0 before the first retry.
    """
    return min(max(2 * previous, first), longest)
