"""The pools and policies that the cluster keeps for fault handling."""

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

_ITEMISED = ("levels", "escalation", "hold")


def declaration_changes(desired: Desired, stored: Mapping[Key, Declaration], hold: str = "") -> list[Change]:
    """With a reason to `hold`, removals wait like any prune: a policy may be what forbids a move."""
    changes, declared = [], desired.declarations
    for key, after in declared.items():
        document, before = desired.declared_in[key], stored.get(key)
        if before is None:
            changes.append(Change("create", well_known.API_VERSION, key, document.source))
        elif fields := value_changes(before.model_dump(by_alias=True), after.model_dump(by_alias=True)):
            changes.append(
                Change("update", well_known.API_VERSION, key, document.source, with_sources(fields, document))
            )
    result: Result = "skipped" if hold else "planned"
    return changes + [
        Change("delete", well_known.API_VERSION, key, result=result, reason=hold)
        for key in stored
        if key not in declared
    ]


def rule_sources(desired: Desired) -> dict[str, str]:
    """Where each rule is written, so that a decision can cite it with no repository at hand."""
    sources: dict[str, str] = {}
    for key, document in desired.declared_in.items():
        for field, value in document.body["spec"].items():
            if field in _ITEMISED:
                items = value if isinstance(value, dict) else range(len(value))
                sources |= {
                    source_key(key, field, item): str(document.at("spec", field, item)) for item in items
                }
            elif key.kind != "NodePool" or field == "maintenance":
                sources[source_key(key, field)] = str(document.at("spec", field))
    for manifest in desired.manifests:
        if manifest.compute_cached(_says_who_moves_it):
            sources[source_key(manifest.key)] = str(manifest.source)
    return sources


def _says_who_moves_it(manifest: Manifest) -> bool:
    labels = (labels_of(manifest.body), labels_of(dig(manifest.body, "spec", "template")))
    labelled = any(isinstance(each, dict) and vendor.FAULT_SCHEDULING in each for each in labels)
    return labelled or well_known.FAULT_SCHEDULING in annotations_of(manifest.body)
