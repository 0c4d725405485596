"""Helpers that are shared by the parsers of the vendor's health reports."""

import hashlib
import json
import re

# The exceptions that parsing a malformed report can raise.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def check_code(value: object) -> str:
    """Return a report's `CheckCode`: the SHA-256 of the value as Go's JSON encoder writes it."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return hashlib.sha256(text.encode()).hexdigest()


def validate_code(value: object) -> str:
    """Return a fault code or level as text that is safe to store and print, or raise ValueError."""
    text = str(value)
    if len(text) > 100 or not (text.isascii() and text.isprintable()):
        raise ValueError
    return text
