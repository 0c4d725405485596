"""One declared object, and what a sync has to do about it."""

import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from reconciler.api.documents import Manifest
from reconciler.core import sync_annotations
from reconciler.core.changes import Action, Change, FieldChange
from reconciler.core.findings import Finding, error
from reconciler.core.objects import Json, Key
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.kube.errors import ApiError
from reconciler.state.inventory import InventoryEntry
from reconciler.targets.kubernetes.diff import rejections
from reconciler.targets.kubernetes.diff.digests import LiveSummary
from reconciler.targets.kubernetes.diff.field_takeover import Takeover


@dataclass
class Removal:
    """An inventory entry that is no longer declared, and whose object is still there."""

    entry: InventoryEntry
    resource: Resource
    uid: str
    change: Change | None  # None if the object is kept
    wave: int

    @property
    def wave_and_stage(self) -> tuple[int, int]:
        """The sync wave and the stage, to sort by. A Namespace or CRD is deleted last, whatever its wave."""
        stage = apply_order.stage(self.entry.key)
        return (self.wave if stage != apply_order.FOUNDATION else -sys.maxsize), stage


class Predecessor(NamedTuple):
    """A workload of another kind and the same name, which must be deleted first."""

    resource: Resource
    uid: str
    removal: Removal


@dataclass(eq=False)
class Step:
    """One declared object, with what planning has learned about it and its planned change."""

    manifest: Manifest
    resource: Resource | None  # None while the server lacks the kind
    seed: Json | None = field(default=None, repr=False)  # a ConfigMap's data, written only at creation
    drift: bool = False  # git has not changed it since the last sync
    creation_fields_unchanged: bool = False  # git has not changed the fields that need a recreation
    uid: str | None = None
    live: LiveSummary | None = None  # set once the object is known to be in sync
    entry: InventoryEntry | None = None  # set if the digests alone prove that it is in sync
    change: Change | None = None
    dry_run_result: Json | None = field(default=None, repr=False)  # set if an update is planned
    changes_ownership: bool = False  # an apply would change no value, but would change which fields we own
    first_patch: Json | None = None  # a patch of the spec before the apply, for what an apply cannot do
    takeover: Takeover | None = None
    skipped_live: Json | None = field(default=None, repr=False)  # the live object, if it is not updated
    replaces: Predecessor | None = None
    dependency: Key | None = None  # a new object that this one needs first
    validated: bool = True  # false while the dry run is deferred
    problem: Finding | None = None

    @cached_property
    def key(self) -> Key:
        return self.manifest.key

    @cached_property
    def wave(self) -> int:
        return sync_annotations.wave_of(self.manifest.body)

    @cached_property
    def wave_and_stage(self) -> tuple[int, int]:
        """The sync wave and the stage within it. Steps with equal values are applied concurrently."""
        return self.wave, apply_order.manifest_order(self.manifest)[0]

    @cached_property
    def sort_key(self) -> tuple[int, int, str, str, str, str]:
        return *self.wave_and_stage, *self.key

    @cached_property
    def role(self) -> Literal["object", "hook", "frozen"]:
        """How a sync treats the object. A frozen object has an annotation that disables syncing it."""
        if sync_annotations.frozen_by(self.manifest.body):
            return "frozen"
        return "hook" if sync_annotations.is_hook(self.manifest.body) else "object"

    @property
    def is_planned(self) -> bool:
        return self.change is not None and self.change.result == "planned"

    def plan(self, action: Action, reason: str = "", fields: tuple[FieldChange, ...] = ()) -> Change:
        """Plan an action for this object, in place of any earlier one."""
        manifest = self.manifest
        self.change = Change(
            action, manifest.api_version, self.key, manifest.source, fields, reason=reason, drift=self.drift
        )
        return self.change

    def require_change(self) -> Change:
        """Return the planned change. If there is none, plan an update or a creation first."""
        return self.change or self.plan("update" if self.uid else "create")

    def explain(self, reason: str) -> None:
        """Set the reason that is shown with the planned change."""
        self.change = replace(self.require_change(), reason=reason)

    def plan_recreate(self) -> None:
        """Turn the planned change into a deletion followed by a creation."""
        self.change = replace(self.require_change(), action="recreate")

    def skip(self, reason: str, live: Json | None = None) -> None:
        """Plan to leave the object as it is. `live` is the live object, if it was read."""
        self.change = replace(self.require_change(), result="skipped", reason=reason)
        self.skipped_live = live
        self.changes_ownership = False

    def fail(self, problem: Finding) -> None:
        """Record an error that planning found in this object."""
        self.change = replace(self.require_change(), result="failed")
        self.problem = problem


def rejection_error(manifest: Manifest, api_error: ApiError, advice: str = "") -> Finding:
    """Return the error for a manifest that the API server rejected, located at the rejected field."""
    text = api_error.finding.message
    denied = api_error.finding.rule == "denied"
    message = f"{manifest.key}: {text}" if denied else f"the server refused {manifest.key}: {text}"
    return error(
        api_error.finding.rule, message + advice, rejections.locate(manifest, api_error.fields, text)
    )
