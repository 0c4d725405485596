"""Handles a change of rollout strategy, such as from RollingUpdate to Recreate.

The API server adds a default `rollingUpdate` field, and rejects that field together with the new strategy.
Server-side apply cannot remove the field, because no field manager owns it. So the reconciler removes the
field with a merge patch before the apply.
"""

from collections.abc import Iterable

from reconciler.api.documents import Manifest
from reconciler.core.objects import Json, dig
from reconciler.workloads.registry import WORKLOAD_KINDS


def patch_for(manifest: Manifest, refused: Iterable[str]) -> Json | None:
    """Return a merge patch for `spec` that sets the new strategy and removes the `rollingUpdate` field.

    `refused` names the fields that the API server rejected. A patch is needed only if the API server rejected
    its own default for `rollingUpdate`. In all other cases, return None.
    """
    kind = WORKLOAD_KINDS.get(manifest.key.group_kind)
    field = kind.strategy_field if kind else ""
    declared = dig(manifest.body, "spec", field)
    if (
        f"spec.{field}.rollingUpdate" not in refused
        or not isinstance(declared, dict)
        or declared.get("rollingUpdate")
    ):
        return None
    return {field: declared | {"rollingUpdate": None}}


def without_strategy(body: Json, patch: Json) -> Json:
    """Return the object without the strategy field that `patch` sets."""
    return body | {"spec": {key: value for key, value in body["spec"].items() if key not in patch}}


def with_strategy_type(body: Json, patch: Json) -> Json:
    """Return the object with its strategy replaced by the strategy type that `patch` sets."""
    return body | {
        "spec": body["spec"] | {field: {"type": strategy.get("type")} for field, strategy in patch.items()}
    }
