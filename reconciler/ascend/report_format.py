"""Helpers that are shared by the parsers of the vendor's health reports."""

import hashlib
import json
import re

# The exceptions that parsing a malformed report can raise.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def check_code(value: object) -> str:
    """Compute the checksum that a health report stores in its field `CheckCode`.

    The checksum is the SHA-256 of `value`, encoded as JSON in the same way as Go encodes it.
    """
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return hashlib.sha256(text.encode()).hexdigest()


def validate_code(value: object) -> str:
    """Return a fault code or fault level from a health report as text.

    Raise ValueError if the text is not safe to store and print, because the text is too long or is not
    printable ASCII.
    """
    text = str(value)
    if len(text) > 100 or not (text.isascii() and text.isprintable()):
        raise ValueError
    return text
