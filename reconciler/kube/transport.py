"""aiohttp, without the tenth of a plan's time that its import spends on the system's certificates.

Every connector of ours brings a TLS context of its own.
"""

import os

_given = os.environ.get("SSL_CERT_FILE")
os.environ["SSL_CERT_FILE"] = os.devnull
try:
    import aiohttp
finally:
    del os.environ["SSL_CERT_FILE"]
    os.environ.update({} if _given is None else {"SSL_CERT_FILE": _given})

__all__ = ["aiohttp"]
