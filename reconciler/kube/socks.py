"""Connects to an API server through a SOCKS5 proxy."""

import ssl
from typing import Any

import aiohttp
import aiohttp_socks

from reconciler.kube.proxies import ClusterProxy, ProxyFailed

_DEFAULT_PORT = 1080


class SocksConnector(aiohttp_socks.ProxyConnector):
    """Opens every connection through one proxy, which also resolves the server's name."""

    def __init__(self, proxy: ClusterProxy, limit: int) -> None:
        url = proxy.url
        host, port = url.raw_host or "", url.port or _DEFAULT_PORT
        super().__init__(host, port, username=url.user, password=url.password, rdns=True, limit=limit)

    async def connect(
        self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any
    ) -> aiohttp.connector.Connection:
        try:
            return await super().connect(req, *arguments, **options)
        except aiohttp_socks.ProxyTimeoutError:
            raise TimeoutError from None
        except aiohttp_socks.ProxyConnectionError:
            raise ProxyFailed("the proxy cannot be reached") from None
        except aiohttp_socks.ProxyError as error:
            raise ProxyFailed(f"the proxy responded with an error ({error})") from None
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except ssl.SSLError as error:
            raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from None
        except EOFError:
            raise ProxyFailed("the proxy closed the connection") from None
