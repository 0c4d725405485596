"""Plans the changes to the NodePools and policies that are stored in the inventory.

The inventory stores NodePools and policies so that fault handling works without access to the repository.
"""

from collections.abc import Mapping

from reconciler.api.documents import Manifest
from reconciler.api.models import Declaration
from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.changes import Change, Result
from reconciler.core.objects import Key, annotations_of, dig, labels_of
from reconciler.desired.model import Desired
from reconciler.state.inventory import source_key
from reconciler.targets.kubernetes.diff.field_changes import value_changes, with_sources

# The fields in which each item has its own source.
_FIELDS_WITH_ITEMS = ("levels", "escalation", "hold")


def declaration_changes(
    desired: Desired, stored: Mapping[Key, Declaration], blocked_reason: str = ""
) -> list[Change]:
    """Return the changes that turn the stored pools and policies into the declared ones.

    `blocked_reason` says why pruning is blocked, or is empty. While pruning is blocked, the deletions of
    pools and policies are skipped too, because deleting a policy can allow pod evictions that the policy
    forbade.
    """
    changes = []
    declared = desired.declarations
    for key, after in declared.items():
        document = desired.declared_in[key]
        before = stored.get(key)
        if before is None:
            changes.append(Change("create", well_known.API_VERSION, key, document.source))
        elif fields := value_changes(before.model_dump(by_alias=True), after.model_dump(by_alias=True)):
            changes.append(
                Change("update", well_known.API_VERSION, key, document.source, with_sources(fields, document))
            )
    result: Result = "skipped" if blocked_reason else "planned"
    return changes + [
        Change("delete", well_known.API_VERSION, key, result=result, reason=blocked_reason)
        for key in stored
        if key not in declared
    ]


def policy_sources(desired: Desired) -> dict[str, str]:
    """Return the file and line of each setting that affects fault handling.

    The inventory stores these locations. Fault handling can then report which setting caused a decision,
    without access to the repository.
    """
    sources: dict[str, str] = {}
    for key, document in desired.declared_in.items():
        for field, value in document.body["spec"].items():
            if field in _FIELDS_WITH_ITEMS:
                items = value if isinstance(value, dict) else range(len(value))
                sources |= {
                    source_key(key, field, item): str(document.at("spec", field, item)) for item in items
                }
            elif key.kind != "NodePool" or field == "maintenance":
                sources[source_key(key, field)] = str(document.at("spec", field))
    for state in desired.targets.values():  # tells `suspend` that this cluster is synced with that target
        sources[source_key(state.cluster.key)] = str(state.at())
        if state.is_synced:  # planned work on a node has to wait for that target's drain
            sources[source_key(state.cluster.key, "scheduler")] = str(state.at())
    for manifest in desired.manifests:
        if manifest.compute_cached(_sets_fault_scheduling):
            sources[source_key(manifest.key)] = str(manifest.source)
    for manifest in desired.by_kind.get(("apps/v1", "DaemonSet"), ()):
        if well_known.ROLLOUT in annotations_of(manifest.body):  # this also allows the rollout
            sources[source_key(manifest.key, "rollout")] = str(manifest.source)
    return sources


def _sets_fault_scheduling(manifest: Manifest) -> bool:
    label_sets = (labels_of(manifest.body), labels_of(dig(manifest.body, "spec", "template")))
    has_label = any(isinstance(labels, dict) and vendor.FAULT_SCHEDULING in labels for labels in label_sets)
    return has_label or well_known.FAULT_SCHEDULING in annotations_of(manifest.body)
