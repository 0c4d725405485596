"""Chooses the cluster as kubectl does, and loads the credentials with the `kubernetes` package."""

import asyncio
import base64
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from kubernetes.aio.client import Configuration
from kubernetes.aio.config import incluster_config, kube_config
from yarl import URL

from reconciler.core.concurrency import in_thread
from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.core.objects import Json
from reconciler.core.wording import suggestion
from reconciler.kube.exec_plugin import ExecPlugin
from reconciler.kube.logins import Login, LoginCache
from reconciler.kube.proxies import ClusterProxy, choose_proxy
from reconciler.kube.tls import TlsSettings

_REFRESH_SECONDS = 60
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Credentials:
    """The address of a cluster, with everything that is needed to connect to the cluster."""

    server: str = field(repr=False)  # the URL can contain a password
    proxy: ClusterProxy | None
    logins: LoginCache
    impersonation: list[tuple[str, str]]  # headers

    @classmethod
    async def load(cls, kubeconfig: str | None, context: str | None) -> Self:
        """Load credentials from the kubeconfig. Without a kubeconfig, use the pod's service account."""
        settings = Configuration()
        files = _kubeconfig_files(kubeconfig)
        if not files:
            await _load_in_cluster(settings, context)
            logins = await _stored_logins(settings, lambda: _load_in_cluster(settings, context))
            return cls(_server(settings), _proxy(settings), logins, [])
        # The library's errors quote whole entries of the file, tokens included, so they are never shown.
        try:
            merger = kube_config.KubeConfigMerger(os.pathsep.join(files))
            loader = kube_config.KubeConfigLoader(
                merger.config, _choose_context(merger, context), config_base_path=None
            )
            user = loader._user.value if loader._user else {}
            plugin_config = user.pop("exec", None)  # the library would run the plugin, and never renew
            await loader.load_and_set(settings)
            proxy = _proxy(settings)
            # As in kubectl, a token, a password or a certificate takes precedence over a plugin.
            if plugin_config and not (settings.api_key or settings.cert_file):
                logins = await _plugin_logins(settings, loader, plugin_config)
            else:
                logins = await _stored_logins(settings, lambda: loader.load_and_set(settings))
            return cls(_server(settings), proxy, logins, _impersonation(user))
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


def _server(settings: Any) -> str:
    host = str(settings.host).rstrip("/")
    return host if "://" in host else f"https://{host}"


def _proxy(settings: Any) -> ClusterProxy | None:
    return choose_proxy(URL(_server(settings)), settings.proxy, os.environ)


def _impersonation(user: Json) -> list[tuple[str, str]]:
    # The library ignores impersonation. Without these headers we would have more rights than kubectl.
    headers = [("Impersonate-User", user["as"])] if user.get("as") else []
    return headers + [("Impersonate-Group", group) for group in user.get("as-groups") or []]


def _tls_settings(settings: Any) -> TlsSettings:
    return TlsSettings(
        host=URL(_server(settings)).raw_host or "",
        server_name=settings.tls_server_name,
        authority=Path(settings.ssl_ca_cert).read_bytes() if settings.ssl_ca_cert else None,
        verify=settings.verify_ssl,
    )


def _key_pair(settings: Any) -> bytes:
    names = (settings.cert_file, settings.key_file) if settings.cert_file else ()
    return b"\n".join(Path(name).read_bytes() for name in names if name)


async def _stored_logins(settings: Any, reload: Callable[[], Awaitable[object]]) -> LoginCache:
    """Return logins from a token or a certificate in the kubeconfig, or in files that can be rotated."""
    tls = _tls_settings(settings)
    context = tls.context(_key_pair(settings))

    async def login() -> Login:
        return Login((await settings.get_api_key_with_prefix("BearerToken") or "").strip(), context)

    async def reloaded_login() -> Login:
        nonlocal context
        with suppress(Exception):  # the old token stays in use
            await reload()
        with suppress(OSError):  # the certificate is in the kubeconfig itself, or its files are half written
            context = tls.context(_key_pair(settings))
        _remove_key_files()
        return await login()

    return LoginCache(await login(), lambda: asyncio.run(reloaded_login()), _REFRESH_SECONDS)


async def _plugin_logins(settings: Any, loader: Any, config: Json) -> LoginCache:
    """Run a credential plugin for the first time, and return the logins that the plugin provides."""
    tls = _tls_settings(settings)
    _remove_key_files()
    tls.context(b"")  # so that an invalid CA is not reported as the plugin's mistake
    extensions = {
        item["name"]: item.get("extension") for item in loader._cluster.value.get("extensions") or []
    }
    cluster = {
        "server": settings.host,
        "tls-server-name": tls.server_name,
        "insecure-skip-tls-verify": not tls.verify,
        "certificate-authority-data": base64.b64encode(tls.authority or b"").decode(),
        "proxy-url": settings.proxy,
        "disable-compression": loader._cluster.value.get("disable-compression"),
    }
    cluster = {key: value for key, value in cluster.items() if value}
    cluster["config"] = extensions.get(_EXEC_EXTENSION)
    plugin = ExecPlugin.of(config, Path(loader._user.path), cluster, tls)
    return LoginCache(await in_thread(plugin.log_in), plugin.log_in)


def _remove_key_files() -> None:
    """Delete the temporary key files that the `kubernetes` package writes when it loads a kubeconfig.

    The `kubernetes` package deletes the files only at a normal exit, so a killed process would leave the
    files on disk.
    """
    kube_config._cleanup_temp_files()


def has_default_cluster() -> bool:
    """Return whether there is a default kubeconfig, or a pod's service account."""
    try:
        return bool(_kubeconfig_files(None)) or "KUBERNETES_SERVICE_HOST" in os.environ
    except Failure:
        return False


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
