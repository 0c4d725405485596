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
    change: Change | None  # None if it is to stay
    wave: int

    @property
    def place(self) -> tuple[int, int]:
        """A Namespace or CRD goes last, whatever its wave."""
        stage = apply_order.stage(self.entry.key)
        return (self.wave if stage != apply_order.FOUNDATION else -sys.maxsize), stage


class Predecessor(NamedTuple):
    """A workload of another kind and the same name, which has to go first."""

    resource: Resource
    uid: str
    removal: Removal


@dataclass(eq=False)
class Step:
    manifest: Manifest
    resource: Resource | None  # None while the server lacks the kind
    seed: Json | None = field(default=None, repr=False)  # the data that a ConfigMap is made with, and no more
    drift: bool = False  # git has not changed it since the last sync
    creation_fields_unchanged: bool = False  # nor what reaches its pods only when it is made
    uid: str | None = None
    live: LiveSummary | None = None  # set once the object is known to be in sync
    entry: InventoryEntry | None = None  # set if its digests alone have shown that
    change: Change | None = None
    after: Json | None = field(default=None, repr=False)  # the dry run's answer to an update
    claim: bool = False  # no value changes, but which fields we own does
    first_patch: Json | None = None  # to its spec, for what an apply cannot do
    takeover: Takeover | None = None
    left: Json | None = field(default=None, repr=False)  # the live object, if it stays as it is
    replaces: Predecessor | None = None
    awaits: Key | None = None  # a new object that this one needs first
    validated: bool = True
    problem: Finding | None = None

    @cached_property
    def key(self) -> Key:
        return self.manifest.key

    @cached_property
    def wave(self) -> int:
        return sync_annotations.wave_of(self.manifest.body)

    @cached_property
    def place(self) -> tuple[int, int]:
        """In the order of an apply."""
        return self.wave, apply_order.manifest_order(self.manifest)[0]

    @cached_property
    def rank(self) -> tuple[int, int, str, str, str, str]:
        return *self.place, *self.key

    @cached_property
    def role(self) -> Literal["object", "hook", "frozen"]:
        body = self.manifest.body
        return (
            "frozen"
            if sync_annotations.frozen_by(body)
            else "hook"
            if sync_annotations.is_hook(body)
            else "object"
        )

    @property
    def planned(self) -> bool:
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

    def skip(self, reason: str, left: Json | None = None) -> None:
        """Plan to leave the object as it is. `left` is the live object."""
        self.change = replace(self.require_change(), result="skipped", reason=reason)
        self.left = left
        self.claim = False

    def fail(self, problem: Finding) -> None:
        """Record an error that planning found in this object."""
        self.change = replace(self.require_change(), result="failed")
        self.problem = problem


def rejection(manifest: Manifest, refusal: ApiError, advice: str = "") -> Finding:
    text = refusal.finding.message
    denied = refusal.finding.rule == "denied"
    message = f"{manifest.key}: {text}" if denied else f"the server refused {manifest.key}: {text}"
    return error(refusal.finding.rule, message + advice, rejections.locate(manifest, refusal.fields, text))
