"""Listens for probes, scrapes, the status page and webhooks."""

import ipaddress
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from reconciler.core.errors import Failure
from reconciler.daemon.settings import DaemonSettings
from reconciler.daemon.status_cache import StatusCache
from reconciler.daemon.web import status_page, webhook
from reconciler.desired.source import git_credentials

log = logging.getLogger(__name__)


class Probes(NamedTuple):
    is_alive: Callable[[], bool]
    metrics: Callable[[], Awaitable[bytes]]


@asynccontextmanager
async def serving(settings: DaemonSettings, board: StatusCache, probes: Probes) -> AsyncIterator[list[str]]:
    """Gives lines for the log, which say where."""

    async def healthz(_: web.Request) -> web.Response:
        return _verdict(probes.is_alive(), "the sync loop is stuck")

    async def readyz(_: web.Request) -> web.Response:
        return _verdict(board.current, "a watch is not current")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await probes.metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    has_token, page = bool(git_credentials.read_secret(status_page.TOKEN)), status_page.Page(board)
    app = web.Application(client_max_size=webhook.MAX_BODY)
    app.add_routes([web.get(f"/{each.__name__}", each) for each in (healthz, readyz, metrics)])
    app.add_routes(page.routes())
    if settings.webhook:
        app.router.add_post("/webhook", webhook.WebhookReceiver(settings.webhook, board.relay_push).receive)
    # Its own log would quote what a stranger sends.
    silent = logging.Logger(__name__, logging.CRITICAL)
    runner = web.AppRunner(app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        told = []
        if await _listen(runner, settings):
            page.on_loopback = all(ipaddress.ip_address(each[0]).is_loopback for each in runner.addresses)
            host, port, *_ = runner.addresses[0]
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            if has_token or page.on_loopback:
                told.append(f"the status page is at {url}/")
            else:
                told.append(f"probes and metrics are at {url}; for the status page, set {status_page.TOKEN}")
            told += [f"taking {settings.webhook} webhooks at {url}/webhook"] if settings.webhook else []
        yield told
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: DaemonSettings) -> bool:
    host, port = settings.address
    try:
        await web.TCPSite(runner, host, port).start()
    except (OSError, UnicodeError) as failure:
        number = getattr(failure, "errno", None) or 0
        problem = f"cannot listen on {host}:{port}: {os.strerror(number) if number > 0 else 'no such host'}"
        if settings.listen or settings.webhook:
            raise Failure("usage", f"{problem}; change --listen") from None
        # Nobody has asked for it, and a second loop on one machine is no mistake.
        log.warning("%s; for probes, metrics and the status page, give --listen", problem)
        return False
    return True


def _verdict(is_well: bool, trouble: str) -> web.Response:
    return web.Response(status=200 if is_well else 503, text="ok\n" if is_well else f"{trouble}\n")
