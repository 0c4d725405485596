"""Recognizes git URLs, removes their credentials, and converts them to a form that can be compared."""

import re
from urllib.parse import unquote

# The second alternative matches a password that contains a slash. A port number does not match it.
_CREDENTIALS = re.compile(r"(?<=://)([^/\s]*|[^/:\s\[]*:(?![0-9]*/)\S*)@")
_WITH_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://(?P<host>\[[^]]*\]|[^/:]*)(:[0-9]*)?(?P<path>.*)")
_SCP_LIKE = re.compile(r"([^/@:]+@)?(?P<host>[^/@:]+):(?P<path>.*)")


def is_url(text: str) -> bool:
    return bool(_WITH_SCHEME.fullmatch(text) or _SCP_LIKE.fullmatch(text))


def redact(text: str) -> str:
    """Return the text without the user name and password of any URL in it."""
    return _CREDENTIALS.sub("", text)


def has_secret(url: str) -> bool:
    """Return whether a URL contains a credential. A user name counts as a token, except over ssh."""
    return redact(url) != url and not re.match(r"ssh://[^:/@]*@[^@]*$", url)


def local_path(url: str) -> str | None:
    """Return the folder that a remote refers to, or None if the remote is not on this machine."""
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://").removeprefix("localhost"))
    return None if is_url(url) else url


def canonical(url: str) -> str:
    """Return a URL as `host/path`, which is the same for https and ssh."""
    match = _WITH_SCHEME.fullmatch(redact(url)) or _SCP_LIKE.fullmatch(url)
    assert match
    return f"{match['host'].lower()}/{match['path'].strip('/').removesuffix('.git')}"
