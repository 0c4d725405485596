"""Helpers that the forges share to verify the signature of a webhook."""

import hmac

_MAX_AGE_SECONDS = 3600  # the limit that Gitee documents; Gitee signs a timestamp, but not the body


def hmac_sha256(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def constant_time_equal(given: str, expected: str) -> bool:
    """Return whether two strings are equal, in a way that is safe against timing attacks."""
    return hmac.compare_digest(to_bytes(given), to_bytes(expected))


def is_recent(timestamp: str, now: float, *, units_per_second: int = 1) -> bool:
    """Return whether `timestamp` is a Unix time within one hour of `now`."""
    if not timestamp.isdecimal() or len(timestamp) >= 16:
        return False
    return abs(now - int(timestamp) / units_per_second) <= _MAX_AGE_SECONDS


def to_bytes(text: str) -> bytes:
    """Encode a header value or a secret as UTF-8 bytes.

    If `text` was decoded from invalid UTF-8, the original bytes are restored.
    """
    return text.encode(errors="surrogateescape")
