"""Whether a delivery comes from the forge. Its body is never parsed: it is only a hint to fetch."""

import base64
import binascii
import hmac
from collections.abc import Mapping
from urllib.parse import unquote

from reconciler.forges.address import Forge

_MAX_AGE = 3600  # Gitee's own bound; it signs no body


def is_genuine(forge: Forge, secret: str, headers: Mapping[str, str], body: bytes, now: float) -> bool:
    """`headers` have lower-case names."""
    key = _bytes(secret)
    if not key:
        return False
    match forge:
        case Forge.GITHUB:
            return _same(headers.get("x-hub-signature-256", ""), f"sha256={_signed(key, body).hex()}")
        case Forge.GITEA:
            return _same(headers.get("x-gitea-signature", ""), _signed(key, body).hex())
        case Forge.GITLAB if secret.startswith("whsec_"):
            return _gitlab_signed(secret.removeprefix("whsec_"), headers, body, now)
        case Forge.GITLAB:
            return _same(headers.get("x-gitlab-token", ""), secret)
        case Forge.GITEE:
            token, sent = headers.get("x-gitee-token", ""), headers.get("x-gitee-timestamp", "")
            signature = base64.b64encode(_signed(key, _bytes(f"{sent}\n{secret}"))).decode()
            return _same(token, secret) or (_is_recent(sent, 1000, now) and _same(unquote(token), signature))


def _gitlab_signed(token: str, headers: Mapping[str, str], body: bytes, now: float) -> bool:
    try:
        key = base64.b64decode(_bytes(token), validate=True)
    except binascii.Error:
        return False
    sent = headers.get("webhook-timestamp", "")
    signature = base64.b64encode(
        _signed(key, _bytes(f"{headers.get('webhook-id', '')}.{sent}.") + body)
    ).decode()
    given = headers.get("webhook-signature", "").split()
    return bool(key) and _is_recent(sent, 1, now) and any(_same(each, f"v1,{signature}") for each in given)


def _is_recent(timestamp: str, per_second: int, now: float) -> bool:
    return (
        timestamp.isdecimal() and len(timestamp) < 16 and abs(now - int(timestamp) / per_second) <= _MAX_AGE
    )


def _signed(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(wanted))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
