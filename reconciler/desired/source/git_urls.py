"""Git URLs: telling one from a folder, hiding its credentials, and seeing that two are the same."""

import re
from urllib.parse import unquote

# The second form is a password that holds a slash: what follows the colon is no port.
_CREDENTIALS = re.compile(r"(?<=://)([^/\s]*|[^/:\s\[]*:(?![0-9]*/)\S*)@")
_WITH_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://(?P<host>\[[^]]*\]|[^/:]*)(:[0-9]*)?(?P<path>.*)")
_SCP_LIKE = re.compile(r"([^/@:]+@)?(?P<host>[^/@:]+):(?P<path>.*)")


def is_url(text: str) -> bool:
    return bool(_WITH_SCHEME.fullmatch(text) or _SCP_LIKE.fullmatch(text))


def redact(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def has_secret(url: str) -> bool:
    """A lone user may be a token, except over ssh."""
    return redact(url) != url and not re.match(r"ssh://[^:/@]*@[^@]*$", url)


def local_path(url: str) -> str | None:
    """The folder that a remote names, if it is on this machine."""
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://").removeprefix("localhost"))
    return None if is_url(url) else url


def canonical(url: str) -> str:
    """`host/path`, the same over https and ssh."""
    match = _WITH_SCHEME.fullmatch(redact(url)) or _SCP_LIKE.fullmatch(url)
    assert match
    return f"{match['host'].lower()}/{match['path'].strip('/').removesuffix('.git')}"
