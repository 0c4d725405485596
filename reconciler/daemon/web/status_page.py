"""The status page's routes, and who may see them."""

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

TOKEN = "RECONCILER_STATUS_TOKEN"

_Handler = Callable[[web.Request], Awaitable[web.Response]]
_FILES = {
    "/": ("index.html", "text/html"),
    "/page/style.css": ("style.css", "text/css"),
    **{f"/page/{name}.js": (f"{name}.js", "text/javascript") for name in ("main", "dom", "fleet", "moves")},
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


class Page:
    def __init__(self, board: StatusCache) -> None:
        self.on_loopback = False
        self._board = board

    def routes(self) -> list[web.RouteDef]:
        handlers: dict[str, _Handler] = {
            **dict.fromkeys(_FILES, self._file),
            "/page/overview": self._overview,
            "/page/detail": self._detail,
        }
        return [web.get(path, self._guarded(handler)) for path, handler in handlers.items()]

    def _guarded(self, handler: _Handler) -> _Handler:
        async def guarded(request: web.Request) -> web.Response:
            refusal = self._refusal(request)
            response = await handler(request) if refusal is None else refusal
            response.headers.update(_HEADERS)
            return response

        return guarded

    def _refusal(self, request: web.Request) -> web.Response | None:
        try:
            token = git_credentials.read_secret(TOKEN)
        except Failure as failure:
            return web.Response(status=503, text=f"{failure}\n")
        if token and not hmac.compare_digest(_offered(request), token.encode(errors="surrogateescape")):
            challenge = {"WWW-Authenticate": 'Basic realm="npu-reconciler", charset="UTF-8"'}
            return web.Response(status=401, headers=challenge, text="give the token as the password\n")
        # By the name too: any site can point a name of its own at loopback, and then read the answer.
        if not token and not (self.on_loopback and _LOCAL_HOST.fullmatch(request.headers.get("Host", ""))):
            return web.Response(status=403, text=f"off loopback this page needs a token; set {TOKEN}\n")
        return None

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        return web.Response(text=(files(__package__) / "static" / name).read_text("utf-8"), content_type=kind)

    async def _overview(self, request: web.Request) -> web.Response:
        return web.Response(body=(await self._board.view()).overview, content_type="application/json")

    async def _detail(self, request: web.Request) -> web.Response:
        chip = request.query.get("chip", "")
        number = int(chip) if re.fullmatch("[0-9]{1,9}", chip) else None
        detail = (await self._board.view()).detail(request.query.get("node", ""), number)
        return web.Response(body=orjson.dumps(detail), content_type="application/json")


def _offered(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.encode(errors="surrogateescape")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
