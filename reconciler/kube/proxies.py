"""Chooses the proxy for an API server, by the rules that kubectl follows."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from yarl import URL

from reconciler.core.errors import Failure

_SOCKS_SCHEMES = ("socks5", "socks5h")  # with either, the proxy resolves the server's name

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class ProxyFailed(Exception):
    """A proxy did not provide a connection. The message says why."""


@dataclass(frozen=True)
class ClusterProxy:
    """A proxy through which the API server is reached."""

    url: URL = field(repr=False)  # it can contain a password
    setting: str  # where the user chose it

    @property
    def is_socks(self) -> bool:
        return self.url.scheme in _SOCKS_SCHEMES

    def __str__(self) -> str:
        return f"the proxy {self.url.origin()} (from {self.setting})"


def choose_proxy(server: URL, proxy_url: str | None, environment: Mapping[str, str]) -> ClusterProxy | None:
    """Return the proxy for `server`, or None for a direct connection.

    `proxy_url` is the kubeconfig's setting. It is used for any server, whatever NO_PROXY says.
    """
    if proxy_url:
        return _parse_proxy(proxy_url, "the kubeconfig's proxy-url")
    variable, text = _first_set(environment, f"{server.scheme}_proxy")
    if not text or _is_exempt(server, _first_set(environment, "no_proxy")[1]):
        return None
    return _parse_proxy(text, variable)


def _first_set(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """Return the name and the value of a variable. Its upper-case spelling takes precedence."""
    spelling = name.upper() if environment.get(name.upper()) else name
    return spelling, environment.get(spelling, "")


def _parse_proxy(text: str, setting: str) -> ClusterProxy:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.host and url.scheme in ("http", "https", *_SOCKS_SCHEMES):
            return ClusterProxy(url, setting)
    # The value is not shown, because it can contain a password.
    raise Failure(
        "kubeconfig",
        f"{setting} is not a usable proxy; use an http://, https:// or socks5:// URL with a host",
    )


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = server.raw_host or ""
    address = _parse_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (entry.strip().lower() for entry in no_proxy.split(","))
    return any(_matches(entry, address or host, server.port) for entry in entries if entry)


def _matches(entry: str, host: str | _Address, port: int | None) -> bool:
    """Return whether one entry of NO_PROXY covers a server. A malformed entry covers none."""
    if entry == "*":
        return True
    try:
        if "/" in entry:
            return not isinstance(host, str) and host in ipaddress.ip_network(entry, strict=False)
        if address := _parse_address(entry):  # the colons of an IPv6 address do not start a port
            return host == address
        parts = urlsplit(f"//{entry}")
        if not parts.hostname or parts.port not in (None, port):
            return False
    except ValueError:
        return False
    if not isinstance(host, str):
        return host == _parse_address(parts.hostname)
    if parts.hostname.startswith((".", "*.")):  # only the subdomains
        return host.endswith(parts.hostname.removeprefix("*"))
    return host == parts.hostname or host.endswith(f".{parts.hostname}")


def _parse_address(text: str) -> _Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
