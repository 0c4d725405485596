"""Exponential back-off for retries."""

import math

_MAX_EXPONENT = 20


def nth_delay(earlier_delays: int, *, first: float, factor: float = 2, longest: float = math.inf) -> float:
    """Return the seconds to wait before the next retry, computed from the number of earlier delays.

    The delay starts at `first`, is multiplied by `factor` for each earlier delay, and is at most `longest`.
    """
    return min(first * factor ** min(earlier_delays, _MAX_EXPONENT), longest)


def next_delay(previous: float, *, longest: float, first: float = 1) -> float:
    """Return the seconds to wait before the next retry, computed from the previous delay.

    The result is twice `previous`, but at least `first` and at most `longest`. Pass 0 as `previous` before
    the first retry.
    """
    return min(max(2 * previous, first), longest)
