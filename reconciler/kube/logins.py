"""Keeps the token or the client certificate for a cluster, and renews it when it is needed."""

import asyncio
import logging
import math
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from reconciler.core.errors import finding_of

_MIN_RENEWAL_SECONDS = 1  # between two renewals, so that a login that never works causes no busy loop
_RENEW_AFTER = 0.8  # of the time that a login has left

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Login:
    """What a request needs in order to authenticate. Two logins are equal if they send the same."""

    authorization: str = field(repr=False)  # the header's value, if any
    tls: ssl.SSLContext  # with the client certificate, if any
    expires_at: float = field(default=math.inf, compare=False)  # by the wall clock


class LoginCache:
    """Holds the current login of all clients of one cluster, on any event loop.

    The blocking function `fetch` gets a new login. It runs in a thread, and never twice at the same time,
    because it can ask the user for a password. It is also called once a login is `max_age` seconds old.
    """

    def __init__(self, first: Login, fetch: Callable[[], Login], max_age: float = math.inf) -> None:
        self._login = first
        self._fetch = fetch
        self._max_age = max_age
        self._lock = threading.Lock()
        self._renewal: Future[Login] | None = None
        self._renewed_at = -math.inf
        self._schedule_renewal()

    async def current(self) -> Login:
        """Return the login for a request. Wait for a renewal only if the login has expired."""
        login, now = self._login, time.time()
        if now >= login.expires_at:
            return await asyncio.wrap_future(self._renew())
        if now >= self._renew_at:
            self._renew()  # ahead of time, so that a slow plugin delays no Lease renewal and no eviction
        return login

    async def replace(self, rejected: Login) -> bool:
        """Renew a login that the server has rejected, and return whether there is a different one now."""
        if self._login == rejected:
            await asyncio.wrap_future(self._renew())
        return self._login != rejected

    def _renew(self) -> Future[Login]:
        """Start a renewal and return it, or return the one that is running or has just ended."""
        with self._lock:
            if self._renewal is None or (
                self._renewal.done() and time.monotonic() - self._renewed_at > _MIN_RENEWAL_SECONDS
            ):
                self._renewal = Future()
                self._renewal.set_running_or_notify_cancel()  # so that no single waiter can cancel it
                threading.Thread(target=self._run_renewal, args=[self._renewal], daemon=True).start()
            return self._renewal

    def _run_renewal(self, renewal: Future[Login]) -> None:
        failure = None
        try:
            self._login = self._fetch()
        except Exception as error:
            failure = error
            if self._renew_at <= time.time() < self._login.expires_at:  # no request waits for this renewal
                log.warning(
                    "cannot renew the credentials, so the current ones are used until they expire: %s",
                    finding_of(error).message,
                )
        self._renewed_at = time.monotonic()
        self._schedule_renewal()
        if failure:
            renewal.set_exception(failure)
        else:
            renewal.set_result(self._login)

    def _schedule_renewal(self) -> None:
        now = time.time()
        self._renew_at = now + min(self._max_age, (self._login.expires_at - now) * _RENEW_AFTER)
