"""What the vendor's reports have in common."""

import hashlib
import json
import re

# What reading a report of the wrong shape can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def check_code(value: object) -> str:
    """SHA-256 of a value as Go's JSON encoder writes it."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return hashlib.sha256(text.encode()).hexdigest()


def word(value: object) -> str:
    """A code or level, fit to be stored and shown."""
    text = str(value)
    if len(text) > 100 or not (text.isascii() and text.isprintable()):
        raise ValueError
    return text
