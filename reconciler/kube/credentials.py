"""Chooses the cluster as kubectl does, and loads the credentials with the `kubernetes` package."""

import os
import ssl
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from kubernetes.aio.client import Configuration
from kubernetes.aio.config import incluster_config, kube_config

from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.core.wording import suggestion

_REFRESH_SECONDS = 60
_MIN_REFRESH_SECONDS = 1  # the shortest time between reloads of a token that the server rejects


@dataclass
class Credentials:
    """The address of a cluster, with the TLS settings and the token for connecting to the cluster."""

    tls: ssl.SSLContext
    _settings: Any = field(repr=False)
    _reload: Callable[[], Awaitable[object]] = field(repr=False)
    _user: dict[str, Any] = field(default_factory=dict, repr=False)
    _loaded_at: float = field(default_factory=time.monotonic)

    @classmethod
    async def load(cls, kubeconfig: str | None, context: str | None) -> Self:
        """Load credentials from the kubeconfig. Without a kubeconfig, use the pod's service account."""
        settings = Configuration()
        files = _kubeconfig_files(kubeconfig)
        if not files:
            await _load_in_cluster(settings, context)
            return cls(_tls_context(settings), settings, lambda: _load_in_cluster(settings, context))
        # The library's errors quote whole entries of the file, tokens included, so they are never shown.
        try:
            merger = kube_config.KubeConfigMerger(os.pathsep.join(files))
            loader = kube_config.KubeConfigLoader(
                merger.config, _choose_context(merger, context), config_base_path=None
            )
            await loader.load_and_set(settings)
            user = loader._user.value if loader._user else {}
            return cls(_tls_context(settings), settings, lambda: loader.load_and_set(settings), user)
        except (Failure, PermissionError):
            raise
        except Exception as error:
            mark = getattr(error, "problem_mark", None)
            location = Location(mark.name, mark.line + 1) if mark else Location(os.pathsep.join(files))
            message = (
                "this file is not a usable kubeconfig; "
                "check the file with `kubectl config view`, "
                "and check the certificate and key files that the kubeconfig names"
            )
            raise Failure("kubeconfig", message, location) from None
        finally:
            _remove_key_files()

    @property
    def server(self) -> str:
        """The URL of the API server."""
        host = str(self._settings.host).rstrip("/")
        return host if "://" in host else f"https://{host}"

    @property
    def server_name(self) -> str | None:
        """The host name to expect in the server's certificate, if the kubeconfig sets `tls-server-name`."""
        return self._settings.tls_server_name or None

    @property
    def proxy(self) -> str | None:
        """The URL of the proxy to connect through, from the kubeconfig or the environment, if any."""
        if self._settings.proxy:
            return str(self._settings.proxy)
        url = urlsplit(self.server)
        host = url.hostname or ""
        if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
            return None
        return urllib.request.getproxies().get(url.scheme)

    async def refresh(self, older_than: float = _MIN_REFRESH_SECONDS) -> None:
        """Reload the token if it was loaded more than `older_than` seconds ago.

        If the reload fails, the old token stays in use.
        """
        if time.monotonic() - self._loaded_at > older_than:
            self._loaded_at = time.monotonic()
            with suppress(Exception):
                await self._reload()
            _remove_key_files()

    async def headers(self) -> list[tuple[str, str]]:
        """Return the headers that authenticate a request."""
        await self.refresh(_REFRESH_SECONDS)
        token = await self._settings.get_api_key_with_prefix("BearerToken")
        headers = [("Authorization", token.strip())] if token else []
        # The library ignores impersonation. Without these headers we would have more rights than kubectl.
        if user := self._user.get("as"):
            headers.append(("Impersonate-User", user))
        return headers + [("Impersonate-Group", group) for group in self._user.get("as-groups") or []]


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 made strict checks the default, but the CA certificates of older clusters fail them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _remove_key_files() -> None:
    """Delete the temporary key files that the `kubernetes` package writes when it loads a kubeconfig.

    The `kubernetes` package deletes the files only at a normal exit, so a killed process would leave the
    files on disk.
    """
    kube_config._cleanup_temp_files()


def _kubeconfig_files(kubeconfig: str | None) -> list[str]:
    """Return the paths of the kubeconfig files to use, without missing or empty files.

    The paths come from --kubeconfig if it is given, or else from KUBECONFIG. The default is ~/.kube/config.
    """
    named = [kubeconfig] if kubeconfig else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    named = [name for name in named if name]
    paths = [Path(name).expanduser() for name in named or ["~/.kube/config"]]
    files = [str(path) for path in paths if path.is_file() and path.stat().st_size]
    if named and not files:
        option = "--kubeconfig" if kubeconfig else "KUBECONFIG"
        raise Failure("kubeconfig", f"there is no kubeconfig at {', '.join(named)}; check {option}")
    return files


def _choose_context(merger: Any, context: str | None) -> str:
    # kubectl takes the first file's current-context. The library takes the last file's.
    current = (merger.config_files[path].get("current-context") for path in merger.paths)
    chosen = context or next(filter(None, current), None)
    known = [entry["name"] for entry in merger.config.value["contexts"]]
    if chosen is None:
        raise Failure("kubeconfig", "the kubeconfig has no current context; choose one with --context")
    if chosen not in known:
        raise Failure("kubeconfig", f"the kubeconfig has no context {chosen}; {suggestion(chosen, known)}")
    return str(chosen)


async def _load_in_cluster(settings: Any, context: str | None) -> None:
    if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        advice = "give --kubeconfig, set KUBECONFIG, or start a local cluster with: reconciler sandbox up"
        raise Failure("kubeconfig", f"no cluster is configured; {advice}")
    try:
        incluster_config.load_incluster_config(settings, try_refresh_token=False)
    except incluster_config.ConfigException:  # type: ignore[attr-defined]
        raise Failure(
            "kubeconfig",
            "this pod has no service account token; set automountServiceAccountToken: true in the pod spec",
        ) from None
