"""Functions that recognize a git URL, remove its credentials, and normalize it for comparison."""

import re
from urllib.parse import unquote

# The second alternative matches a password that contains a slash. A port number does not match it.
_CREDENTIALS = re.compile(r"(?<=://)([^/\s]*|[^/:\s\[]*:(?![0-9]*/)\S*)@")
_WITH_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://(?P<host>\[[^]]*\]|[^/:]*)(:[0-9]*)?(?P<path>.*)")
_SCP_LIKE = re.compile(r"([^/@:]+@)?(?P<host>[^/@:]+):(?P<path>.*)")


def is_url(text: str) -> bool:
    return bool(_WITH_SCHEME.fullmatch(text) or _SCP_LIKE.fullmatch(text))


def redact(text: str) -> str:
    """Remove the user name and the password from every URL in `text`, and return the result."""
    return _CREDENTIALS.sub("", text)


def has_secret(url: str) -> bool:
    """Return whether a git URL contains a password or a token.

    A user name without a password is treated as a token, unless the URL is an ssh URL.
    """
    return redact(url) != url and not re.match(r"ssh://[^:/@]*@[^@]*$", url)


def local_path(url: str) -> str | None:
    """Return the local folder that a git remote's `url` refers to.

    Return None if the remote is on another machine.
    """
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://").removeprefix("localhost"))
    return None if is_url(url) else url


def canonical(url: str) -> str:
    """Return a git URL in the form `host/path`, so that a repository's https and ssh URLs are equal."""
    match = _WITH_SCHEME.fullmatch(redact(url)) or _SCP_LIKE.fullmatch(url)
    assert match
    return f"{match['host'].lower()}/{match['path'].strip('/').removesuffix('.git')}"
