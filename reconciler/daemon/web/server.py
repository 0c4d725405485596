"""The web server for probes, metrics, the status page and incoming webhooks."""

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
    """The functions that answer /healthz and /metrics."""

    is_alive: Callable[[], bool]
    metrics: Callable[[], Awaitable[bytes]]


@asynccontextmanager
async def serving(
    settings: DaemonSettings, status_cache: StatusCache, probes: Probes
) -> AsyncIterator[list[str]]:
    """Run the web server for the duration of the `async with` block.

    Yield messages that contain the server's URLs. The caller logs these messages.
    """

    async def healthz(_: web.Request) -> web.Response:
        return _probe_response(probes.is_alive(), "the sync loop is stuck")

    async def readyz(_: web.Request) -> web.Response:
        return _probe_response(
            status_cache.current, "a watch on the API server is down or has not started yet"
        )

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await probes.metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    has_token = bool(git_credentials.read_secret(status_page.TOKEN_VARIABLE))
    page = status_page.StatusPage(status_cache)
    app = web.Application(client_max_size=webhook.MAX_BODY)
    app.add_routes([web.get(f"/{handler.__name__}", handler) for handler in (healthz, readyz, metrics)])
    app.add_routes(page.routes())
    if settings.webhook:
        app.router.add_post(
            "/webhook", webhook.WebhookReceiver(settings.webhook, status_cache.relay_push).receive
        )
    # Silence aiohttp's own log, which would quote untrusted requests.
    silent = logging.Logger(__name__, logging.CRITICAL)
    runner = web.AppRunner(app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    try:
        log_lines = []
        if await _listen(runner, settings):
            page.on_loopback = all(
                ipaddress.ip_address(address[0]).is_loopback for address in runner.addresses
            )
            host, port, *_ = runner.addresses[0]
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            if has_token or page.on_loopback:
                log_lines.append(f"the status page is at {url}/")
            else:
                log_lines.append(
                    f"probes and metrics are at {url}; the status page is disabled because it has no token; "
                    f"to enable it, set {status_page.TOKEN_VARIABLE}"
                )
            if settings.webhook:
                log_lines.append(f"accepting {settings.webhook} webhooks at {url}/webhook")
        yield log_lines
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: DaemonSettings) -> bool:
    """Start listening on the configured address, and return True on success.

    If listening fails and the user gave --listen or --webhook, raise an error. If listening fails and the
    user gave neither option, log a warning and return False.
    """
    host, port = settings.address
    try:
        await web.TCPSite(runner, host, port).start()
    except (OSError, UnicodeError) as failure:
        number = getattr(failure, "errno", None) or 0
        problem = f"cannot listen on {host}:{port}: {os.strerror(number) if number > 0 else 'no such host'}"
        if settings.listen or settings.webhook:
            raise Failure("usage", f"{problem}; change --listen") from None
        # The user did not ask for this address, and two daemons on one machine are a valid setup.
        log.warning("%s; to serve probes, metrics and the status page, set --listen to a free port", problem)
        return False
    return True


def _probe_response(is_ok: bool, problem: str) -> web.Response:
    return web.Response(status=200 if is_ok else 503, text="ok\n" if is_ok else f"{problem}\n")
