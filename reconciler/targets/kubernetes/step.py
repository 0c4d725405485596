"""The part of a Kubernetes plan that describes one declared object."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from reconciler.api.documents import Manifest
from reconciler.core import sync_annotations
from reconciler.core.changes import Action, Change, FieldChange
from reconciler.core.findings import Finding
from reconciler.core.objects import Json, Key, dig
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.kube.errors import ApiError
from reconciler.state.inventory import InventoryEntry
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.controller_writes import shared_value_digests, with_controller_writes
from reconciler.targets.kubernetes.diff.digests import LiveSummary, summarize_live
from reconciler.targets.kubernetes.diff.field_takeover import Takeover
from reconciler.targets.kubernetes.diff.kept_fields import KeptField, with_kept_fields
from reconciler.targets.kubernetes.diff.normalization import normalize
from reconciler.targets.kubernetes.diff.overwrite import Overwrite
from reconciler.targets.kubernetes.diff.ownership import owned_fields
from reconciler.targets.kubernetes.rejection_errors import rejection_error, remedy_for
from reconciler.targets.kubernetes.removal import Removal


class Predecessor(NamedTuple):
    """A live workload that has to be deleted before a new workload can be created.

    The two workloads have the same name but different kinds.
    """

    resource: Resource
    uid: str
    removal: Removal


@dataclass(eq=False)
class Step:
    """The part of a plan for one declared object: its manifest, its live state and its planned change."""

    manifest: Manifest
    resource: Resource | None  # None while the server lacks the kind
    seed: Json | None = field(default=None, repr=False)  # a ConfigMap's data, written only at creation
    drift: bool = False  # git has not changed it since the last sync
    creation_fields_unchanged: bool = False  # git has not changed the fields that need a recreation
    last_applied: InventoryEntry | None = None  # set if the inventory records an apply of the object
    uid: str | None = None
    live: LiveSummary | None = None  # set once the object is known to be in sync
    entry: InventoryEntry | None = None  # set if the digests alone prove that it is in sync
    change: Change | None = None
    dry_run_result: bytes | None = field(default=None, repr=False)  # JSON; set if an update is planned
    changes_ownership: bool = False  # an apply would change no value, but would change which fields we own
    overwrite: Overwrite | None = None  # a patch before the apply, for what an apply cannot do
    merges_live: bool = False  # the body to apply contains values of the live object
    shared_values: str = ""  # for `InventoryEntry.shared_values`
    takeover: Takeover | None = None
    skipped_live: Json | None = field(default=None, repr=False)  # the live object, if it is not updated
    replaces: Predecessor | None = None
    dependency: Key | None = None  # a new object that this one needs first
    validated: bool = True  # false while the dry run is deferred
    problem: Finding | None = None
    refused: bool = False  # the cluster's state is in the way, so the object is retried
    refusal: ApiError | None = field(default=None, repr=False)  # the API server's error, if it refused
    warning: Finding | None = None
    keeps_undeclared: bool = False  # the live object keeps a field that git does not declare
    # Fields that git has dropped and the server keeps. They are still sent, so that they stay ours.
    kept_fields: tuple[KeptField, ...] = ()
    write_started: bool = False
    is_final: bool = False  # this sync does not retry the refused object

    @cached_property
    def key(self) -> Key:
        return self.manifest.key

    @cached_property
    def wave(self) -> int:
        return sync_annotations.wave_of(self.manifest.body)

    @cached_property
    def wave_and_stage(self) -> tuple[int, int]:
        """The object's sync wave, and its stage (a group of kinds that are applied together) in that wave.

        Steps that have the same wave and stage are applied concurrently.
        """
        return self.wave, apply_order.manifest_order(self.manifest)[0]

    @cached_property
    def sort_key(self) -> tuple[int, int, str, str, str, str]:
        return *self.wave_and_stage, *self.key

    @cached_property
    def role(self) -> Literal["object", "hook", "frozen"]:
        """How a sync treats the manifest: the string "object", "hook" or "frozen".

        "object" is an ordinary object, and "hook" is a sync hook. "frozen" means that an annotation excludes
        the object from syncing.
        """
        if sync_annotations.frozen_by(self.manifest.body):
            return "frozen"
        return "hook" if sync_annotations.is_hook(self.manifest.body) else "object"

    @property
    def keeps_earlier_spec(self) -> bool:
        """Whether the manifest is as an earlier release rendered it, because git has not changed it since."""
        earlier = self.manifest.earlier_spec
        return earlier is not None and self.manifest.body["spec"] is earlier

    @property
    def is_planned(self) -> bool:
        return self.change is not None and self.change.result == "planned"

    @property
    def is_invalid(self) -> bool:
        """Whether the manifest has an error that no change in the cluster can fix."""
        return self.problem is not None and not self.refused

    def reset(self) -> None:
        """Forget the result of an earlier dry run."""
        self.change = self.problem = self.warning = self.refusal = None
        self.overwrite = self.takeover = self.dry_run_result = self.skipped_live = None
        self.refused = self.changes_ownership = self.merges_live = self.keeps_undeclared = False
        self.kept_fields = ()
        self.validated = True

    def body_to_apply(self, live: Json | None, application: str) -> Json:
        """Return the body that creates the object, or the body that updates the object `live`."""
        if live is None:
            return normalize(self.manifest.body)
        body = ignored_fields.body_to_apply(self.manifest, live, application)
        body = with_kept_fields(normalize(body, live if self.last_applied else None), self.kept_fields)
        digests = self.last_applied.shared_values if self.last_applied else ""
        return with_controller_writes(body, live, digests, drift=self.drift)

    def record_apply(self, applied: Json, application: str) -> None:
        """Record that the object is in sync. `applied` is the live object."""
        self.live = summarize_live(applied, application)
        self.uid = self.live.uid
        self.changes_ownership = False
        owned = dig(owned_fields(applied, application), "fields") or {}
        self.shared_values = (
            shared_value_digests(normalize(self.manifest.body), owned, applied) if "f:spec" in owned else ""
        )

    def plan(self, action: Action, reason: str = "", fields: tuple[FieldChange, ...] = ()) -> Change:
        """Set the planned change of this object to `action`, and return the change.

        Any change that was planned earlier is replaced.
        """
        manifest = self.manifest
        self.change = Change(
            action, manifest.api_version, self.key, manifest.source, fields, reason=reason, drift=self.drift
        )
        return self.change

    def require_change(self) -> Change:
        """Return the object's planned change.

        If no change is planned yet, first plan an update, or a creation if the object does not exist.
        """
        return self.change or self.plan("update" if self.uid else "create")

    def explain(self, reason: str) -> None:
        """Set the reason that is shown with the planned change."""
        self.change = replace(self.require_change(), reason=reason)

    def plan_recreate(self) -> None:
        """Turn the planned change into a deletion followed by a creation."""
        self.change = replace(self.require_change(), action="recreate")

    def skip(self, reason: str, live: Json | None = None) -> None:
        """Plan to leave the object unchanged, and record `reason` for the user.

        `live` is the live object, or None if the live object was not read.
        """
        self.change = replace(self.require_change(), result="skipped", reason=reason)
        self.skipped_live = live
        self.changes_ownership = False

    def fail(self, problem: Finding) -> None:
        """Record an error in the object's manifest, which blocks the whole commit."""
        self.change = replace(self.require_change(), result="failed")
        self.problem = problem

    def refuse(self, problem: Finding, refusal: ApiError | None = None) -> None:
        """Record an error that depends on the cluster's state.

        Such an error blocks only this object, later sync waves and pruning.
        """
        self.fail(problem)
        self.refused = True
        self.refusal = refusal

    def reject(self, api_error: ApiError, *, is_invalid: bool) -> None:
        """Record that the API server rejected the object. `is_invalid` blames the manifest."""
        # If the server accepted the same manifest before, then the cluster has changed, and not the commit.
        if is_invalid and not self.drift:
            self.fail(rejection_error(self.manifest, api_error))
        else:
            self.refuse(rejection_error(self.manifest, api_error, remedy_for(api_error)), api_error)
