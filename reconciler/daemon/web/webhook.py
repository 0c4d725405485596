"""`POST /webhook`: a forge says that there is something to fetch."""

import logging
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from reconciler.core.errors import Failure
from reconciler.desired.source import git_credentials
from reconciler.forges.address import Forge
from reconciler.forges.webhooks import is_genuine

SECRET = "RECONCILER_WEBHOOK_SECRET"
MAX_BODY = 25 * 2**20  # the most that GitHub sends
_COMPLAIN_EVERY = 60

log = logging.getLogger(__name__)


class Receiver:
    def __init__(self, forge: Forge, pushed: Callable[[], Awaitable[None]]) -> None:
        if not git_credentials.secret(SECRET):
            raise Failure(
                "usage", f"--webhook needs the secret that the forge has; set {SECRET} or {SECRET}_FILE"
            )
        self._forge = forge
        self._pushed = pushed
        self._quiet_until = 0.0

    async def receive(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_BODY:
            return web.Response(status=413, text="too large\n")
        headers, body = {name.lower(): value for name, value in request.headers.items()}, await request.read()
        why = f"it is not signed as {self._forge} signs; check the secret, and --webhook"
        try:
            if is_genuine(self._forge, git_credentials.secret(SECRET), headers, body, time.time()):
                await self._pushed()
                return web.Response(status=200, text="accepted\n")
        except Failure as failure:
            why = str(failure)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAIN_EVERY
            log.warning("refused a webhook: %s", why)
        return web.Response(status=401, text="refused\n")
