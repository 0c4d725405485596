"""Requests to a forge. No message here holds the token, or anything that the forge has sent."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import aiohttp
import orjson
from yarl import URL

from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.forges.address import Address, Forge

_TIMEOUT, _ATTEMPTS, _PAGE, _MOST_PAGES = 20, 3, 50, 200
_ADVICE = {
    401: "check the token",
    403: "the token needs the right to write comments and statuses",
    404: "check the repository and the number, and that the token can see them",
}


class Refused(Failure):
    def __init__(self, what: str, status: int, *, repeated: bool = False) -> None:
        super().__init__(
            "forge", f"{what} answered {status}; {_ADVICE.get(status, 'check the forge, and its address')}"
        )
        self.status = status
        self.repeated = repeated  # GitLab's answer to a status that is set already


class Api:
    def __init__(self, address: Address, session: aiohttp.ClientSession) -> None:
        self.forge = address.forge
        self.project = address.project
        self._address = address
        self._session = session

    @classmethod
    @asynccontextmanager
    async def connect(cls, address: Address) -> AsyncIterator[Self]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context()),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT),
            trust_env=True,
        ) as session:
            yield cls(address, session)

    async def request(
        self, method: str, path: str, body: Json | None = None, query: Mapping[str, object] | None = None
    ) -> Any:
        """A POST is sent once: one that timed out may have made its comment."""
        for attempt in range(0 if method == "POST" else _ATTEMPTS - 1):
            try:
                return await self._send(method, path, body, query)
            except Failure as failure:
                if isinstance(failure, Refused) and failure.status < 500 and failure.status != 429:
                    raise
                await asyncio.sleep(0.5 * 2**attempt)
        return await self._send(method, path, body, query)

    async def pages(self, path: str) -> AsyncIterator[Json]:
        """A forge may give fewer than were asked for, or all at once whatever the page."""
        seen: set[object] = set()
        for page in range(1, _MOST_PAGES):
            items = await self.request("GET", path, query={"page": page, "per_page": _PAGE, "limit": _PAGE})
            if not (new := [each for each in items if each["id"] not in seen]):
                return
            seen |= {each["id"] for each in new}
            for each in new:
                yield each

    async def _send(
        self, method: str, path: str, body: Json | None, query: Mapping[str, object] | None
    ) -> Any:
        token, what = self._address.token, f"{method} {path} on {urlsplit(self._address.api).netloc}"
        headers = {"User-Agent": "npu-reconciler", "Accept": "application/json"}
        query = {**(query or {}), **({"access_token": token} if self.forge is Forge.GITEE else {})}
        headers |= {} if self.forge is Forge.GITEE else {"Authorization": f"Bearer {token}"}
        url = URL(f"{self._address.api}{path}?{urlencode(query)}".removesuffix("?"), encoded=True)
        try:
            async with self._session.request(
                method, url, json=body, headers=headers, allow_redirects=False
            ) as answer:
                content = await answer.read()
            if answer.status >= 300:
                raise Refused(what, answer.status, repeated=b"Cannot transition status" in content)
            return orjson.loads(content or b"null")
        except aiohttp.ClientConnectorCertificateError:
            raise Failure(
                "forge", f"{what} failed: its certificate is not trusted; name its authority in SSL_CERT_FILE"
            ) from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as failure:
            raise Failure(
                "forge", f"{what} failed ({type(failure).__name__}); check the forge, and its address"
            ) from None
