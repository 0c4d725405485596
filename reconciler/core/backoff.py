"""Exponential back-off for retries."""

import math

_MAX_EXPONENT = 20


def nth_delay(earlier_delays: int, *, first: float, factor: float = 2, longest: float = math.inf) -> float:
    """Return the seconds to wait, for a caller that counts its retries and does not keep the last delay."""
    return min(first * factor ** min(earlier_delays, _MAX_EXPONENT), longest)


def next_delay(previous: float, *, longest: float, first: float = 1) -> float:
    """Return the seconds to wait before the next retry: twice the previous delay, within the limits.

    `previous` is 0 before the first retry.
    """
    return min(max(2 * previous, first), longest)
