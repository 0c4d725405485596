"""The loop's HTTP endpoint."""

import logging
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from reconciler.forge.address import Forge
from reconciler.forge.webhooks import is_genuine
from reconciler.source import credentials
from reconciler.spec.findings import Failure

SECRET = "RECONCILER_WEBHOOK_SECRET"
MAX_BODY = 25 * 2**20  # the most that GitHub sends
_COMPLAIN_EVERY = 60

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(address: str, forge: Forge, pushed: Callable[[], None]) -> AsyncIterator[None]:
    given = re.fullmatch(r"\[?([^\[\]]+?)\]?:([0-9]{1,5})", address)
    if not given or int(given[2]) > 65535:
        raise Failure("usage", f"--listen {address} is no HOST:PORT; write one such as 127.0.0.1:8080")
    if not credentials.secret(SECRET):
        raise Failure(
            "usage", f"--webhook needs the secret that the forge has; set {SECRET} or {SECRET}_FILE"
        )
    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/webhook", _Receiver(forge, pushed).receive)
    # Its own log would quote what a stranger sends.
    silent = logging.Logger(__name__, logging.CRITICAL)
    runner = web.AppRunner(app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, given[1], int(given[2])).start()
        except OSError as failure:
            raise Failure(
                "usage", f"cannot listen on {address}: {failure.strerror}; change --listen"
            ) from None
        host, port, *_ = runner.addresses[0]
        log.info(
            "taking %s webhooks at http://%s:%s/webhook", forge, f"[{host}]" if ":" in host else host, port
        )
        yield
    finally:
        await runner.cleanup()


class _Receiver:
    def __init__(self, forge: Forge, pushed: Callable[[], None]) -> None:
        self._forge = forge
        self._pushed = pushed
        self._quiet_until = 0.0

    async def receive(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_BODY:
            return web.Response(status=413, text="too large\n")
        headers, body = {name.lower(): value for name, value in request.headers.items()}, await request.read()
        why = f"it is not signed as {self._forge} signs; check the secret, and --webhook"
        try:
            if is_genuine(self._forge, credentials.secret(SECRET), headers, body, time.time()):
                self._pushed()
                return web.Response(status=200, text="accepted\n")
        except Failure as failure:
            why = str(failure)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAIN_EVERY
            log.warning("refused a webhook: %s", why)
        return web.Response(status=401, text="refused\n")
