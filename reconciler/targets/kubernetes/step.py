"""The part of a Kubernetes plan that describes one declared object."""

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
    def is_planned(self) -> bool:
        return self.change is not None and self.change.result == "planned"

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
        """Record an error that planning found in this object."""
        self.change = replace(self.require_change(), result="failed")
        self.problem = problem


def rejection_error(manifest: Manifest, api_error: ApiError, advice: str = "") -> Finding:
    """Return an error finding for a manifest that the API server rejected.

    The finding points to the file and line of the rejected field.
    """
    text = api_error.finding.message
    denied = api_error.finding.rule == "denied"
    message = f"{manifest.key}: {text}" if denied else f"the server refused {manifest.key}: {text}"
    return error(
        api_error.finding.rule, message + advice, rejections.locate(manifest, api_error.fields, text)
    )
