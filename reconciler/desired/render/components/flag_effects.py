"""Makes the changes to a component's pod that its flags need: host mounts, and the liveness probe."""

import posixpath

from reconciler.api.components import ComponentSpec
from reconciler.ascend import flags
from reconciler.core.objects import Json, dig
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.render.components.manifest_parts import HostMount

_SOFT_SHARE_QUOTAS = HostMount("enpu-config-dir", "/etc/enpu")  # the plugin writes each pod's quota here


def apply_flag_effects(spec: ComponentSpec, declared: DeclaredComponent, *, is_earlier: bool) -> None:
    """Change the pod of `declared` in place, so that the flags in `spec` can work.

    With `is_earlier`, only the changes are made that earlier releases of the reconciler made.
    """
    _mount_log_folder(declared, spec.settings.get("logFile", ""), is_earlier=is_earlier)
    _mount(declared, HostMount("kubeconfig", spec.settings.get("kubeconfig", ""), "File", read_only=True))
    if is_earlier:
        return
    typed = spec.typed_flags
    for name in flags.TLS_FILES:
        _mount(declared, HostMount(name, str(typed.get(name, "")), "File", read_only=True))
    if folder := str(typed.get(flags.SOFT_SHARE_FOLDER, "")).rstrip("/"):
        _mount(declared, _SOFT_SHARE_QUOTAS)
        _mount(declared, HostMount("share-device-config-dir", folder, "DirectoryOrCreate"))
    _adapt_liveness_probe(declared, typed)


def _mount(declared: DeclaredComponent, mount: HostMount) -> None:
    """Mount a host path, unless the path is not absolute or is already mounted."""
    if mount.path.startswith("/") and not declared.mount_containing(mount.path):
        declared.container.setdefault("volumeMounts", []).append(mount.volume_mount)
        declared.template.body["spec"].setdefault("volumes", []).append(mount.volume)


def _mount_log_folder(declared: DeclaredComponent, log_file: str, *, is_earlier: bool) -> None:
    folder = posixpath.dirname(log_file)
    if not folder.startswith("/") or folder == "/" or declared.mount_containing(log_file):
        return
    mount = declared.mount_containing(str(declared.flag_value("logFile")))
    volume = declared.volume_at(mount["mountPath"].rstrip("/")) if mount else None
    if not (mount and volume and "hostPath" in volume):
        return
    if mount.get("subPath") and not is_earlier:
        # From v26.1 the volume is the host's /var/log, in which an init container creates the usual folder.
        # That container changes the folder's owner and mode, so it is not pointed at a folder of the user's.
        _mount(declared, HostMount("log-folder", folder, "Directory"))
    else:
        mount["mountPath"] = volume["hostPath"]["path"] = folder


def _adapt_liveness_probe(declared: DeclaredComponent, typed: dict[str, flags.FlagValue]) -> None:
    """Make a probe of the component's health server follow that server. Otherwise it would kill the pod."""
    request: Json | None = dig(declared.container, "livenessProbe", "httpGet")
    if not request or request.get("port") != declared.flag_value(flags.HEALTHZ_PORT):
        return
    if typed.get(flags.HEALTHZ) is False:
        del declared.container["livenessProbe"]
        return
    request["port"] = typed.get(flags.HEALTHZ_PORT, request["port"])
    if all(typed.get(name) for name in flags.TLS_FILES):
        request["scheme"] = "HTTPS"
