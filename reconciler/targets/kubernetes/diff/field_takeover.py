"""Transfers the ownership of fields from other field managers, such as kubectl, to the reconciler.

This transfer is called a takeover. Without a takeover, a field that is removed from git would stay in the
live object, because server-side apply keeps the fields that another manager owns.
"""

from dataclasses import dataclass

from reconciler.api.documents import Manifest
from reconciler.core import sync_annotations, well_known
from reconciler.core.objects import LAST_APPLIED, SECRET, FieldPath, Json, Key, annotations_of, dig, value_at
from reconciler.targets.kubernetes.diff import field_sets, ignored_fields
from reconciler.targets.kubernetes.diff.ownership import (
    ADOPTED_PREFIX,
    OTHER_RECONCILERS,
    is_manual_tool,
    is_ours,
    manager_entries,
)

_NEVER_TAKEN: tuple[FieldPath, ...] = (
    # Removing one of these two would stop or restart pods.
    ("spec", "replicas"),
    ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"),
    # The API server sets these two, but records them under the manager that created the object.
    ("metadata", "labels", "kubernetes.io/metadata.name"),
    ("metadata", "annotations", "deprecated.daemonset.template.generation"),
)


def other_reconciler_of(live: Json) -> str | None:
    """Return the name of another GitOps tool (Flux or Argo CD) that has written the object, or None.

    Only the object's metadata is examined, because the other tool might run in another cluster.
    """
    for entry in manager_entries(live):
        if entry["manager"] in OTHER_RECONCILERS:
            return OTHER_RECONCILERS[entry["manager"]]
    key = Key.of(live)
    tracking_id = annotations_of(live).get(sync_annotations.TRACKING, "")
    # Argo CD's annotation names its object, so a copy of the annotation on another object does not count.
    is_tracked = f":{key.group}/{key.kind}:" in tracking_id and tracking_id.endswith(f"/{key.name}")
    return "Argo CD" if is_tracked else None


def with_current_api_version(live: Json) -> Json:
    """Return the object with all its `managedFields` recorded under the object's own apiVersion.

    For each apply, the API server converts the object to every version in `managedFields`. That conversion
    fails if the current version has a field that an older version lacks.
    """
    entries = [
        entry | {"apiVersion": live["apiVersion"]} for entry in live["metadata"].get("managedFields") or []
    ]
    return live | {"metadata": live["metadata"] | {"managedFields": entries}}


@dataclass(frozen=True)
class Takeover:
    """Transfers the ownership of one object's fields from other field managers to an application."""

    manifest: Manifest
    application: str
    adopt: bool  # Also take fields from other reconcilers and from our other applications.
    seeded: bool = False  # We only create the object's `data`, and another program updates it.
    unremovable: tuple[FieldPath, ...] = ()  # The API server refuses to remove these fields.

    def managed_fields(self, live: Json) -> list[Json] | None:
        """Return new `managedFields` for the object, in which the application owns other managers' fields.

        Return None if the ownership of no field has to be transferred to the application.
        """
        taken, remaining = self._split(live)
        if not taken:
            return None
        owned = [entry["fieldsV1"] for entry in remaining if is_ours(entry, self.application)]
        our_entry = {
            "manager": well_known.field_manager(self.application),
            "operation": "Apply",
            "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": field_sets.union([*owned, taken]),
        }
        return [*(entry for entry in remaining if not is_ours(entry, self.application)), our_entry]

    def result(self, applied: Json) -> Json:
        """Predict the result of an apply after the application becomes the owner of other managers' fields.

        That apply removes the transferred fields that git does not set. `applied` is the result of a dry run
        before the transfer of ownership. The prediction does not include defaults that the API server would
        set in place of removed fields.
        """
        taken, remaining = self._split(applied)
        still_owned = field_sets.union(entry["fieldsV1"] for entry in remaining)
        return dict(field_sets.remove_fields(applied, taken, still_owned))

    def field_sets_after(self, live: Json) -> tuple[Json, Json]:
        """Return the fields that the application owns after the transfer, and those that others own."""
        taken, remaining = self._split(live)
        ours = [entry["fieldsV1"] for entry in remaining if is_ours(entry, self.application)]
        others = [entry["fieldsV1"] for entry in remaining if not is_ours(entry, self.application)]
        return field_sets.union([taken, *ours]), field_sets.union(others)

    def has_moved_fields(self, live: Json) -> bool:
        """Return whether a field to own was written in another API version, under a path that this one lacks.

        Server-side apply does not reliably remove such a field.
        """
        return any(
            field_sets.absent_from(entry.get("fieldsV1") or {}, live)
            for entry in manager_entries(live)
            if entry.get("apiVersion") != live["apiVersion"]
            and (is_ours(entry, self.application) or self._takes_from(entry))
        )

    def _split(self, live: Json) -> tuple[Json, list[Json]]:
        """Return the fields whose ownership passes to the application, and the remaining `managedFields`."""
        excluded = self._excluded_paths(live)
        taken, remaining = [], []
        for entry in live["metadata"].get("managedFields") or []:
            entry = {"fieldsV1": {}} | entry
            if not self._takes_from(entry):
                remaining.append(entry)
                continue
            fields = dict(entry["fieldsV1"])
            if Key.of(live).group_kind == SECRET and "f:stringData" in fields:
                # The API server stores stringData as data.
                fields["f:data"] = field_sets.union([fields.pop("f:stringData"), fields.get("f:data", {})])
            ours, theirs = field_sets.split(fields, live, excluded)
            taken.append(ours)
            if theirs:
                manager = entry["manager"]
                if not is_manual_tool(manager):  # Rename it, or it would still seem to reconcile the object.
                    manager = ADOPTED_PREFIX + manager
                remaining.append(entry | {"manager": manager, "fieldsV1": theirs})
        return field_sets.union(taken), remaining

    def _excluded_paths(self, live: Json) -> list[FieldPath]:
        """Return the paths of the fields that must stay with their current field managers."""
        paths = [*_NEVER_TAKEN, *self.unremovable, *self._undeclared_protections(live)]
        if "imagePullPolicy" not in annotations_of(live).get(LAST_APPLIED, ""):
            paths += self._undeclared_pull_policies(live)
        paths += ignored_fields.paths_in(live, self.manifest.ignored)
        if self.seeded:
            paths.append(("data",))
        return paths

    def _undeclared_protections(self, live: Json) -> list[FieldPath]:
        """Return the paths of the live labels and annotations that protect the object, but are not in git.

        An example is the annotation that disables pruning. An operator sets protective labels and annotations
        by hand during an incident, so a sync must not remove them.
        """
        return [
            ("metadata", field, key)
            for field in ("labels", "annotations")
            for key, value in (dig(live, "metadata", field) or {}).items()
            if sync_annotations.is_protective(key, value)
            and dig(self.manifest.body, "metadata", field, key) is None
        ]

    def _undeclared_pull_policies(self, live: Json) -> list[FieldPath]:
        """Return the paths of the `imagePullPolicy` fields that the live object has, but git does not set.

        The API server chose a default for each field, based on an earlier image tag. If a field were removed,
        the API server could choose a different default, which would restart the pods.
        """
        paths = ignored_fields.paths_in(live, ["/spec/template/spec/*/*/imagePullPolicy"])
        defaults = (path for path in paths if value_at(live, path) != "Never")
        return [path for path in defaults if value_at(self.manifest.body, path) is None]

    def _takes_from(self, entry: Json) -> bool:
        manager = entry.get("manager", "")
        if entry.get("subresource") or is_ours(entry, self.application):
            return False
        if self.adopt and (manager in OTHER_RECONCILERS or manager.startswith(well_known.field_manager(""))):
            return True
        if sync_annotations.keeps_kubectl_fields(self.manifest.body):
            return False
        return is_manual_tool(manager) or manager == well_known.field_manager(self.application)
