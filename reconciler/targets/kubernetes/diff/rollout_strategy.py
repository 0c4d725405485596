"""A change of rollout strategy. The server's default `rollingUpdate` is nobody's, so no apply removes it."""

from collections.abc import Iterable

from reconciler.api.documents import Manifest
from reconciler.core.objects import DEPLOYMENT, STATEFUL_SET, Json, dig

_FIELDS = {DEPLOYMENT: "strategy", STATEFUL_SET: "updateStrategy"}


def patch_for(manifest: Manifest, refused: Iterable[str]) -> Json | None:
    """What to merge into its spec before the apply, if that default is what the server has refused."""
    field = _FIELDS.get(manifest.key.group_kind, "")
    declared = dig(manifest.body, "spec", field)
    if (
        f"spec.{field}.rollingUpdate" not in refused
        or not isinstance(declared, dict)
        or declared.get("rollingUpdate")
    ):
        return None
    return {field: declared | {"rollingUpdate": None}}


def without(body: Json, patch: Json) -> Json:
    return body | {"spec": {key: value for key, value in body["spec"].items() if key not in patch}}


def patched(body: Json, patch: Json) -> Json:
    return body | {
        "spec": body["spec"] | {field: {"type": each.get("type")} for field, each in patch.items()}
    }
