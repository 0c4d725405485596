"""Posts notifications to the webhook that the operator has configured.

The webhook's URL often contains a secret, so the URL never appears in an error or in the log.
"""

import hashlib
import hmac
import json
import re
import ssl
from contextlib import suppress
from functools import cache

import aiohttp
from yarl import URL

from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.desired.source import git_credentials

_URL_VARIABLE = "RECONCILER_NOTIFY_URL"
_SECRET_VARIABLE = "RECONCILER_NOTIFY_SECRET"
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class NotificationNotDelivered(Failure):
    """The error for a notification that could not be delivered.

    If `final` is true, the server would reject a retry too.
    """

    def __init__(self, reason: str, *, final: bool = False) -> None:
        advice = f"check {_URL_VARIABLE} and the server at that URL"
        super().__init__("notify", f"a notification was not delivered: {reason}; {advice}")
        self.final = final


def configured_url() -> URL | None:
    """Return the URL that notifications are posted to, or None if notifications are not configured."""
    text = git_credentials.read_secret(_URL_VARIABLE).strip()
    if not text:
        return None
    if re.fullmatch(r"https?://\S+", text):
        with suppress(ValueError):
            url = URL(text, encoded=text.isascii())
            if url.host and url.port:
                return url
    raise Failure(
        "usage", f"{_URL_VARIABLE} is not a valid http or https URL; correct the URL, or unset the variable"
    )


async def send(notification: Json) -> None:
    """Post one notification to the operator's webhook. Raise `NotificationNotDelivered` on failure.

    The request is signed if a signing secret is configured.
    """
    body = json.dumps(notification).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "npu-reconciler"}
    if secret := git_credentials.read_secret(_SECRET_VARIABLE):
        signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers["X-Reconciler-Signature-256"] = f"sha256={signature}"
    url = configured_url()
    if url is None:
        return
    connector = aiohttp.TCPConnector(ssl=_tls_context())
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, trust_env=True) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            status = response.status
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise NotificationNotDelivered(type(error).__name__) from None
    if status >= 300:
        is_temporary = status >= 500 or status in (408, 429)
        raise NotificationNotDelivered(f"the server answered {status}", final=not is_temporary)


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
