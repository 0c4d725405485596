"""Sends the requests of fault handling, and remembers refusals so that each retry comes after a pause."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from reconciler.core.backoff import next_delay
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.remediation.executor.node_patches import LatchDenied

_FIRST_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 16


class _Refusal(NamedTuple):
    retry_at: float  # by the monotonic clock
    delay: float
    finding: Finding | None  # None if the refusal is not an error, such as one by a PodDisruptionBudget


class RequestTracker:
    """Records which requests the API server has refused, and when each may be sent again.

    A request is identified by its key: a pod UID, a node name or the id of a public fault.
    """

    def __init__(self) -> None:
        self._refusals: dict[str, _Refusal] = {}

    @property
    def recently_refused(self) -> set[str]:
        """The keys of the requests that may not be sent again yet."""
        now = time.monotonic()
        return {key for key, refusal in self._refusals.items() if refusal.retry_at > now}

    @property
    def ever_refused(self) -> set[str]:
        """The keys of the requests whose last attempt was refused, even if they may be sent again."""
        return set(self._refusals)

    def next_retry(self, after: float) -> float:
        """Return the first monotonic time after `after` at which a refused request may be sent again."""
        times = (refusal.retry_at for refusal in self._refusals.values())
        return min((retry_at for retry_at in times if retry_at > after), default=math.inf)

    def errors(self, since: float, being_sent: Collection[str]) -> list[Finding]:
        """Return an error for each request that was refused after the monotonic time `since`.

        An earlier refusal also counts while its request waits for a retry, or for the retry's answer.
        """
        return [
            refusal.finding
            for key, refusal in self._refusals.items()
            if refusal.finding and (refusal.retry_at > since or key in being_sent)
        ]

    def forget_old_refusals(self) -> None:
        """Forget the refusals whose requests were not repeated, and so are no longer needed."""
        oldest = time.monotonic() - 4 * _LONGEST_RETRY_SECONDS
        self._refusals = {
            key: refusal for key, refusal in self._refusals.items() if refusal.retry_at > oldest
        }

    def forget_budget_refusals(self) -> None:
        """Allow an immediate retry of the evictions that a PodDisruptionBudget has refused."""
        self._refusals = {key: refusal for key, refusal in self._refusals.items() if refusal.finding}

    async def send(
        self,
        key: str,
        action: str | None,
        request: Awaitable[object],
        is_expected: Callable[[Failure], object] = lambda _: False,
    ) -> Failure | None:
        """Send a request to the API server, and return the error if the request is refused or fails.

        `action` describes the request for the error message. If it is None, a refusal is not an error.
        Neither is one for which `is_expected` returns a true value.
        """
        earlier = self._refusals.get(key)
        try:
            await request
        except (ApiError, Unreachable, LatchDenied) as refusal:
            delay = next_delay(
                earlier.delay if earlier else 0, first=_FIRST_RETRY_SECONDS, longest=_LONGEST_RETRY_SECONDS
            )
            finding = None
            if action and not (is_refused_by_budget(refusal) or is_expected(refusal)):
                finding = error(refusal.finding.rule, f"cannot {action}: {refusal}")
            self._refusals[key] = _Refusal(time.monotonic() + delay, delay, finding)
            return refusal
        self._refusals.pop(key, None)
        return None


def is_refused_by_budget(refusal: Failure) -> bool:
    """Return whether a PodDisruptionBudget made the API server refuse an eviction."""
    return isinstance(refusal, ApiError) and "DisruptionBudget" in refusal.causes
