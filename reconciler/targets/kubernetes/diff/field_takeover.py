"""Makes other managers' fields ours. Until then, one that git drops stays for ever."""

from dataclasses import dataclass

from reconciler.api.documents import Manifest
from reconciler.core import sync_annotations, well_known
from reconciler.core.objects import LAST_APPLIED, SECRET, FieldPath, Json, Key, annotations_of, dig, value_at
from reconciler.targets.kubernetes.diff import field_sets, ignored_fields
from reconciler.targets.kubernetes.diff.ownership import entries_of, is_ours, is_person

RECONCILERS = {
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
}
# To take one of these off would stop or restart pods.
_LEFT_ALONE: tuple[FieldPath, ...] = (
    ("spec", "replicas"),
    ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"),
    # The server's own, which it books to whoever made the object.
    ("metadata", "labels", "kubernetes.io/metadata.name"),
    ("metadata", "annotations", "deprecated.daemonset.template.generation"),
)


def reconciler_of(live: Json) -> str | None:
    """Another reconciler that has written the object. It may run in another cluster, so we cannot ask."""
    found = next(
        (RECONCILERS[each["manager"]] for each in entries_of(live) if each["manager"] in RECONCILERS), None
    )
    key, tracked = Key.of(live), annotations_of(live).get(sync_annotations.TRACKING, "")
    # The annotation names its own object, so a copy on another is told apart.
    own = f":{key.group}/{key.kind}:" in tracked and tracked.endswith(f"/{key.name}")
    return found or ("Argo CD" if own else None)


@dataclass(frozen=True)
class Takeover:
    manifest: Manifest
    name: str
    adopt: bool  # from reconcilers and from our other names too
    seeded: bool = False

    def managed_fields(self, live: Json) -> list[Json] | None:
        """What to record in their place; None if there is nothing to take."""
        taken, left = self._split(live)
        if not taken:
            return None
        owned = [each["fieldsV1"] for each in left if is_ours(each, self.name)]
        ours = {
            "manager": well_known.field_manager(self.name),
            "operation": "Apply",
            "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": field_sets.union([*owned, taken]),
        }
        return [*(each for each in left if not is_ours(each, self.name)), ours]

    def result(self, applied: Json) -> Json:
        """What a dry run's answer would have been after the takeover, less what the server then defaults."""
        taken, left = self._split(applied)
        return dict(field_sets.without(applied, taken, field_sets.union(each["fieldsV1"] for each in left)))

    def _split(self, live: Json) -> tuple[Json, list[Json]]:
        spared = [
            *_LEFT_ALONE,
            *self._protections(live),
            *(
                ()
                if "imagePullPolicy" in annotations_of(live).get(LAST_APPLIED, "")
                else self._pull_policies(live)
            ),
            *ignored_fields.paths_in(live, self.manifest.ignored),
            *([("data",)] if self.seeded else []),
        ]
        taken, left = [], []
        for entry in live["metadata"].get("managedFields") or []:
            entry = {"fieldsV1": {}} | entry
            if not self._takes(entry, live):
                left.append(entry)
                continue
            fields = dict(entry["fieldsV1"])
            if Key.of(live).group_kind == SECRET and "f:stringData" in fields:  # which is stored as data
                fields["f:data"] = field_sets.union([fields.pop("f:stringData"), fields.get("f:data", {})])
            ours, theirs = field_sets.split(fields, live, spared)
            taken.append(ours)
            if theirs:  # under a name that shows nobody to be reconciling it
                manager = (
                    entry["manager"] if is_person(entry["manager"]) else f"adopted-from-{entry['manager']}"
                )
                left.append(entry | {"manager": manager, "fieldsV1": theirs})
        return field_sets.union(taken), left

    def _protections(self, live: Json) -> list[FieldPath]:
        """Those that git does not declare: an operator sets them by hand during an incident."""
        marked = (
            (field, key, value)
            for field in ("labels", "annotations")
            for key, value in (dig(live, "metadata", field) or {}).items()
        )
        return [
            ("metadata", field, key)
            for field, key, value in marked
            if sync_annotations.is_protective(key, value)
            and dig(self.manifest.body, "metadata", field, key) is None
        ]

    def _pull_policies(self, live: Json) -> list[FieldPath]:
        """The server chose one by an earlier image's tag, and to choose again would restart the pods."""
        paths = ignored_fields.paths_in(live, ["/spec/template/spec/*/*/imagePullPolicy"])
        return [path for path in paths if value_at(self.manifest.body, path) is None]

    def _takes(self, entry: Json, live: Json) -> bool:
        manager = entry.get("manager", "")
        if entry.get("subresource") or is_ours(entry, self.name):
            return False
        if self.adopt and (manager in RECONCILERS or manager.startswith(well_known.field_manager(""))):
            return True
        # A set of fields means something only at its own version.
        same = entry.get("apiVersion") == live["apiVersion"] and not sync_annotations.merges(
            self.manifest.body
        )
        return same and (is_person(manager) or manager == well_known.field_manager(self.name))
