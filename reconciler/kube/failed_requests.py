"""Converts failed responses and connections to errors and reasons that can be shown to the user."""

import re
import ssl
from typing import Any

import aiohttp
import orjson

from reconciler.kube.errors import ApiError
from reconciler.kube.proxies import ProxyFailed


def response_error(path: str, response: aiohttp.ClientResponse, content: bytes) -> ApiError:
    """Return the error for a failed response, with the delay before a retry if the server asks for one."""
    error = status_error(path, response.status, content)
    retry_after = response.headers.get("Retry-After", "1" if response.status == 429 else "")
    # A 429 from a PodDisruptionBudget is not throttling, so it is not retried here.
    if re.fullmatch("[0-9]{1,9}", retry_after) and "DisruptionBudget" not in error.causes:
        error.retry_after = min(int(retry_after), 10)
    return error


def status_error(path: str, status: int, content: bytes) -> ApiError:
    """Return the error for a Status body. If the path is a Secret's, the server's message is hidden."""
    try:
        parsed: Any = orjson.loads(content)
    except ValueError:
        parsed = None
    is_secret = re.match(r"/api/v1/(namespaces/[^/]+/)?secrets\b", path) is not None
    return ApiError(status, parsed if isinstance(parsed, dict) else {}, secret=is_secret)


def describe_proxy_error(failure: Exception) -> str | None:
    """Return what went wrong at the proxy, or None if the failure is not known to be the proxy's."""
    if isinstance(failure, aiohttp.ClientHttpProxyError):
        return f"the proxy responded with HTTP {failure.status}"
    if isinstance(failure, ProxyFailed):
        return str(failure)
    if isinstance(failure, aiohttp.ClientConnectorDNSError):
        return "the proxy's host name cannot be resolved"
    if isinstance(failure, aiohttp.ClientProxyConnectionError):
        return "the proxy cannot be reached"
    return None


def describe_connection_error(failure: Exception) -> str:
    """Return why the connection to the API server failed."""
    if isinstance(failure, TimeoutError):
        return "the request timed out"
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        return (
            "the server's TLS certificate is for another host name, or is not signed by the kubeconfig's CA"
        )
    if isinstance(failure, aiohttp.ClientConnectorDNSError):
        return "the server's host name cannot be resolved"
    if isinstance(failure, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(failure, aiohttp.ClientConnectorError):
        if isinstance(failure.os_error, ConnectionError):
            return "the connection was refused"
        return "there is no route to the host"
    return "the connection was lost"
