"""Handles `POST /webhook`, which a forge calls to report a git push.

The request's signature or token is checked. The content of the request body is never parsed.
"""

import logging
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from reconciler.core.errors import Failure
from reconciler.desired.source import git_credentials
from reconciler.forges.forge import WebhookDelivery
from reconciler.forges.registry import FORGES

SECRET = "RECONCILER_WEBHOOK_SECRET"
MAX_BODY = 25 * 2**20  # the largest body that GitHub sends
_WARNING_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class WebhookReceiver:
    """Verifies incoming webhook requests, and calls `on_push` for each request that the forge really sent."""

    def __init__(self, forge_name: str, on_push: Callable[[], Awaitable[None]]) -> None:
        if not git_credentials.read_secret(SECRET):
            raise Failure(
                "usage",
                "--webhook needs a webhook secret, but none is set; "
                f"set {SECRET} or {SECRET}_FILE to provide the secret that is configured in the forge",
            )
        self._forge = FORGES[forge_name]
        self._on_push = on_push
        self._next_warning_at = 0.0

    async def receive(self, request: web.Request) -> web.Response:
        """Respond with 200 if the webhook is authentic, 401 if it is not, and 413 if it is too large."""
        if (request.content_length or 0) > MAX_BODY:
            return web.Response(status=413, text="too large\n")
        headers = {name.lower(): value for name, value in request.headers.items()}
        delivery = WebhookDelivery(headers, await request.read(), time.time())
        reason = (
            f"the request has no valid {self._forge.name} signature or token; "
            f"check that {SECRET} matches the forge's secret, and that --webhook names the right forge"
        )
        try:
            if self._forge.is_authentic(delivery, git_credentials.read_secret(SECRET)):
                await self._on_push()
                return web.Response(status=200, text="accepted\n")
        except Failure as failure:
            reason = str(failure)
        if time.monotonic() >= self._next_warning_at:  # anyone can send requests, so limit the log's rate
            self._next_warning_at = time.monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("refused a webhook: %s", reason)
        return web.Response(status=401, text="refused\n")
