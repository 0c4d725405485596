"""Makes a plain manifest fit for server-side apply."""

import base64
import copy
import re
from typing import Any

from reconciler.api.documents import Document, Manifest
from reconciler.core import sync_annotations
from reconciler.core.errors import Failure
from reconciler.core.objects import CRD, LAST_APPLIED, NODE, SECRET, Json, Key, dig, items_of, text_of

# The server's own fields. Left in an exported manifest, they make the apply fail.
_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
# Others keep these up to date. To own one would be to fight them for it.
_BOOKKEEPING = {
    LAST_APPLIED,
    sync_annotations.TRACKING,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
}
_PEM = base64.b64encode(b"-----BEGIN")
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*")


def check_identity(document: Document) -> None:
    body = document.body
    if not isinstance(body, dict) or not body.keys() & {"apiVersion", "kind"}:
        fix = "add apiVersion and kind, or keep the file out of the manifest paths"
        raise Failure("not-a-manifest", f"this is not a Kubernetes object; {fix}", document.source)
    if "sops" in body:
        raise Failure("encrypted", "this is encrypted with SOPS; decrypt it first", document.at("sops"))
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        value = dig(body, *path) or (_hooks_name(body) if path[0] == "metadata" else None)
        if not value or not isinstance(value, str):
            problem = "is required; add it" if value in (None, "") else "must be text; put it in quotes"
            raise Failure("schema", f"{'.'.join(path)} {problem}", document.at(*path))
    if not _API_VERSION.fullmatch(body["apiVersion"]):
        raise Failure("schema", "apiVersion must look like v1 or apps/v1", document.at("apiVersion"))


def plain_manifest(document: Document) -> Manifest:
    _check_metadata(document)
    body = {key: value for key, value in document.body.items() if key != "status"}
    body["metadata"] = {
        k: v for k, v in body["metadata"].items() if v is not None and k not in _SERVER_METADATA
    }
    body["metadata"]["name"] = body["metadata"].get("name") or _hooks_name(body)
    if _BOOKKEEPING & (annotations := body["metadata"].get("annotations") or {}).keys():
        body["metadata"]["annotations"] = {k: v for k, v in annotations.items() if k not in _BOOKKEEPING}
    group_kind = Key.of(body).group_kind
    if group_kind == NODE:
        message = "a Node is never applied; list it in a NodePool, and set its labels there"
        raise Failure("node", message, document.source)
    if group_kind == SECRET:
        body = _with_string_data_folded(document, body)
    if group_kind == ("rbac.authorization.k8s.io", "ClusterRole") and body.get("aggregationRule"):
        body.pop("rules", None)  # the control plane fills them, and each apply would wipe them
    if group_kind == CRD or group_kind[0] in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
        body = _without_placeholder_bundles(body)
    return Manifest(body, document.source, document.line_of)


def _hooks_name(body: Json) -> Any:
    """A hook may have only `generateName`. It stands for the name until a sync gives it one."""
    marked = text_of(dig(body, "metadata", "annotations")).keys() & {
        sync_annotations.HOOK,
        sync_annotations.HELM_HOOK,
    }
    return dig(body, "metadata", "generateName") if marked else None


def _without_placeholder_bundles(body: Json) -> Json:
    """A `caBundle` that is no certificate is for an injector to fill, and each apply would undo that."""

    def holders(of: Json) -> list[Any]:
        webhooks = (each.get("clientConfig") for _, each in items_of(of.get("webhooks")))
        found = (of.get("spec"), dig(of, "spec", "conversion", "webhook", "clientConfig"), *webhooks)
        return [each for each in found if isinstance(each, dict) and not _is_pem(each.get("caBundle", _PEM))]

    if holders(body):
        body = copy.deepcopy(body)
        for holder in holders(body):
            holder.pop("caBundle", None)
    return body


def _is_pem(bundle: Any) -> bool:
    try:
        return b"-----BEGIN" in base64.b64decode(bundle)
    except (ValueError, TypeError):
        return False


def _check_metadata(document: Document) -> None:
    metadata = document.body["metadata"]
    for field in ("name", "namespace"):
        value = metadata.get(field)
        if value is not None and not isinstance(value, str):
            raise Failure(
                "schema", f"metadata.{field} must be text; put it in quotes", document.at("metadata", field)
            )
        if value in (".", "..") or re.search(r"[/%\x00-\x1f]", value or ""):
            message = f"metadata.{field} cannot be . or .., or hold /, % or a control character; rename it"
            raise Failure("schema", message, document.at("metadata", field))
    for field in ("labels", "annotations"):
        text_values(document, "metadata", field)


def text_values(document: Document, *path: str) -> dict[str, str]:
    """The mapping at a path, which may hold nothing but text."""
    mapping = dig(document.body, *path)
    if mapping is not None and not isinstance(mapping, dict):
        raise Failure("schema", f"{'.'.join(path)} must be a mapping", document.at(*path))
    for key, value in (mapping or {}).items():
        if value is not None and not isinstance(value, str):
            raise Failure(
                "schema", f"{'.'.join(path)}.{key} must be text; put it in quotes", document.at(*path, key)
            )
    return {key: value or "" for key, value in (mapping or {}).items()}


def _with_string_data_folded(document: Document, body: Json) -> Json:
    """The server records ownership on `stringData`, so a key dropped from there would stay in `data`."""
    data = text_values(document, "data")
    for key, value in data.items():
        try:
            base64.b64decode(re.sub("[\r\n]", "", value), validate=True)
        except ValueError:
            message = f"data.{key} is not base64; encode it, or move it to stringData"
            raise Failure("schema", message, document.at("data", key)) from None
    for key, value in text_values(document, "stringData").items():
        data[key] = base64.b64encode(value.encode()).decode()
    rest = {key: value for key, value in body.items() if key not in ("data", "stringData")}
    return rest | {"data": data} if data else rest
