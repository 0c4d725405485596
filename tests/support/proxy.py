"""Stands between a client and the real API server, and misbehaves when it is told to."""

import asyncio
import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web


class Proxy:
    """`meddle` gets each request and its query, which it may change.

    It gives a status, a body to respond with, STALL, or None.
    """

    STALL = "stall"

    def __init__(self, kubeconfig, folder):
        self.meddle = lambda request, query: None
        self.seen = []  # each a method, a path and a query
        self.kubeconfig = folder / "proxy.kubeconfig"
        self._config = json.loads(kubeconfig.read_text())

    @contextmanager
    def serving(self):
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), loop).result()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), loop).result()
            asyncio.run_coroutine_threadsafe(self._session.close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _start(self):
        cluster = self._config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        self._session = aiohttp.ClientSession(cluster["server"], connector=aiohttp.TCPConnector(ssl=trust))
        self._runner = web.ServerRunner(
            web.Server(self._pass_on, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self._config["clusters"][0]["cluster"] = {
            "server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        }
        self.kubeconfig.write_text(json.dumps(self._config))

    async def _pass_on(self, request):
        query = dict(request.query)
        self.seen.append((request.method, request.path, query))
        if isinstance(verdict := self.meddle(request, query), int):
            return web.json_response(
                {}, status=verdict, headers={"Retry-After": "1"} if verdict == 429 else {}
            )
        if isinstance(verdict, dict):
            return web.json_response(verdict)
        headers = {
            name: request.headers[name] for name in ("Authorization", "Content-Type", "Accept", "User-Agent")
        }
        body = await request.read() or None
        async with self._session.request(
            request.method, request.path, params=query, data=body, headers=headers
        ) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            if verdict == self.STALL:
                await asyncio.Event().wait()
            with suppress(ConnectionError):
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response
