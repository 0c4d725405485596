"""Builds the TLS contexts for connections to an API server."""

import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class _RenamingContext(ssl.SSLContext):
    """A TLS context that expects another name than the host's in a server's certificate.

    aiohttp has an option for this, but the connector for SOCKS proxies ignores that option.
    """

    names: dict[str, str]

    def wrap_bio(self, *arguments: Any, server_hostname: Any = None, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = self.names.get(server_hostname, server_hostname)
        return super().wrap_bio(*arguments, **options)


@dataclass
class TlsSettings:
    """Says how to verify an API server."""

    host: str
    server_name: str | None  # the name in the server's certificate, if it is not `host`
    authority: bytes | None  # in PEM format; None for the system's certificate authorities
    verify: bool
    _latest: tuple[bytes, ssl.SSLContext] | None = field(default=None, repr=False)

    def context(self, key_pair: bytes) -> ssl.SSLContext:
        """Return a context that presents `key_pair`, a client certificate and its key in PEM format, if any.

        Connections are reused only within one context. So the context stays the same while the certificate
        does, and no request with a new certificate uses a connection that was opened with the old one.
        """
        if self._latest is None or self._latest[0] != key_pair:
            self._latest = key_pair, self._new_context(key_pair)
        return self._latest[1]

    def _new_context(self, key_pair: bytes) -> ssl.SSLContext:
        # Not `create_default_context`, whose strict checks (Python 3.13) reject the CAs of older clusters.
        context = _RenamingContext(ssl.PROTOCOL_TLS_CLIENT)
        context.names = {self.host: self.server_name or self.host}
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # kubectl trusts an intermediate CA too
        if self.authority:
            context.load_verify_locations(cadata=self.authority.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
        if key_pair:
            with tempfile.TemporaryDirectory() as folder:  # the ssl module reads a key only from a file
                path = Path(folder, "client.pem")
                path.write_bytes(key_pair)
                context.load_cert_chain(path, password="")  # or OpenSSL would ask for a password
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context
