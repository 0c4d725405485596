"""The outgoing webhook. Its URL is often a secret itself, so no message here holds it."""

import hashlib
import hmac
import json
import re
import ssl
from functools import cache

import aiohttp
from yarl import URL

from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.desired.source import git_credentials

TARGET, SECRET = "RECONCILER_NOTIFY_URL", "RECONCILER_NOTIFY_SECRET"
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class Undelivered(Failure):
    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__("notify", f"a notification was not delivered: {why}; check {TARGET} and its server")
        self.final = final  # the same one would be refused again


def target() -> URL | None:
    if not (text := git_credentials.secret(TARGET).strip()):
        return None
    try:
        if (
            re.fullmatch(r"https?://\S+", text)
            and (url := URL(text, encoded=text.isascii())).host
            and url.port
        ):
            return url
    except ValueError:
        pass
    raise Failure("usage", f"{TARGET} is no http or https URL; correct it, or leave it out")


async def send(notification: Json) -> None:
    body, headers = (
        json.dumps(notification).encode(),
        {"Content-Type": "application/json", "User-Agent": "npu-reconciler"},
    )
    if secret := git_credentials.secret(SECRET):
        headers["X-Reconciler-Signature-256"] = (
            f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
        )
    if (url := target()) is None:
        return
    connector = aiohttp.TCPConnector(ssl=_trust())
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, trust_env=True) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as answer,
        ):
            status = answer.status
    except (aiohttp.ClientError, TimeoutError, ValueError) as failure:
        raise Undelivered(type(failure).__name__) from None
    if status >= 300:
        raise Undelivered(f"it answered {status}", final=status < 500 and status not in (408, 429))


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()
