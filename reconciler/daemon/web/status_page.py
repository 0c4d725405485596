"""Serves the HTTP routes of the status page, and checks who can access the page."""

import base64
import hmac
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files

import orjson
from aiohttp import web

from reconciler.core.errors import Failure
from reconciler.daemon.status_cache import StatusCache
from reconciler.desired.source import git_credentials

TOKEN_VARIABLE = "RECONCILER_STATUS_TOKEN"

_Handler = Callable[[web.Request], Awaitable[web.Response]]
_FILES = {
    "/": ("index.html", "text/html"),
    "/page/style.css": ("style.css", "text/css"),
    **{
        f"/page/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("main", "dom", "fleet", "maintenance", "moves")
    },
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LOCAL_HOST = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


class StatusPage:
    """Serves the files and the data of the status page.

    If a token is configured, every request must send the token. If no token is configured, the page is served
    only on a loopback address.
    """

    def __init__(self, status_cache: StatusCache) -> None:
        self.on_loopback = False
        self._status_cache = status_cache

    def routes(self) -> list[web.RouteDef]:
        handlers: dict[str, _Handler] = {
            **dict.fromkeys(_FILES, self._file),
            "/page/overview": self._overview,
            "/page/detail": self._detail,
        }
        return [web.get(path, self._with_access_check(handler)) for path, handler in handlers.items()]

    def _with_access_check(self, handler: _Handler) -> _Handler:
        async def checked_handler(request: web.Request) -> web.Response:
            refusal = self._check_access(request)
            response = await handler(request) if refusal is None else refusal
            response.headers.update(_HEADERS)
            return response

        return checked_handler

    def _check_access(self, request: web.Request) -> web.Response | None:
        """Return the response that denies the request, or None if the request is allowed."""
        try:
            token = git_credentials.read_secret(TOKEN_VARIABLE)
        except Failure as failure:
            return web.Response(status=503, text=f"{failure}\n")
        if token and not hmac.compare_digest(_token_in(request), token.encode(errors="surrogateescape")):
            challenge = {"WWW-Authenticate": 'Basic realm="npu-reconciler", charset="UTF-8"'}
            return web.Response(
                status=401,
                headers=challenge,
                text="the status token is missing or wrong; "
                "enter the token as the password, with any user name\n",
            )
        # Check the Host header too. With DNS rebinding, any website could otherwise read a loopback page.
        if not token and not (self.on_loopback and _LOCAL_HOST.fullmatch(request.headers.get("Host", ""))):
            return web.Response(
                status=403,
                text=f"this page needs a token unless it is served on localhost; set {TOKEN_VARIABLE}\n",
            )
        return None

    async def _file(self, request: web.Request) -> web.Response:
        name, content_type = _FILES[request.path]
        return web.Response(
            text=(files(__package__) / "static" / name).read_text("utf-8"), content_type=content_type
        )

    async def _overview(self, request: web.Request) -> web.Response:
        return web.Response(
            body=(await self._status_cache.snapshot()).overview, content_type="application/json"
        )

    async def _detail(self, request: web.Request) -> web.Response:
        chip = request.query.get("chip", "")
        number = int(chip) if re.fullmatch("[0-9]{1,9}", chip) else None
        detail = (await self._status_cache.snapshot()).detail(request.query.get("node", ""), number)
        return web.Response(body=orjson.dumps(detail), content_type="application/json")


def _token_in(request: web.Request) -> bytes:
    """Return the token that a request sends as a bearer token, or as the password of basic authentication."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.encode(errors="surrogateescape")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
