"""Digests that show that an object is in sync, without a request to the API server."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from reconciler.api.documents import Manifest
from reconciler.core.objects import SECRET, Json, is_terminating
from reconciler.state.inventory import InventoryEntry
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.field_sets import matches_item
from reconciler.targets.kubernetes.diff.field_takeover import OTHER_RECONCILERS
from reconciler.targets.kubernetes.diff.ownership import is_manual_tool, manager_entries, owned_fields
from reconciler.targets.kubernetes.diff.recreate import creation_only_fields


class LiveSummary(NamedTuple):
    """The summary of a live object. A plan needs nothing more of an object that is in sync."""

    uid: str
    digest: str
    terminating: bool


def summarize_live(live: Json, application: str) -> LiveSummary:
    """Summarize a live object. The digest covers its UID, our fields and their values, but not its status."""
    owned = owned_fields(live, application)
    uid = live["metadata"]["uid"]
    values = _select_fields(live, owned["fields"]) if owned else None
    # We do not own a field that a person or another reconciler added, but it is still drift or a conflict.
    added = [
        entry.get("fieldsV1")
        for entry in manager_entries(live)
        if is_manual_tool(entry["manager"]) or entry["manager"] in OTHER_RECONCILERS
    ]
    return LiveSummary(uid, _digest([uid, owned, values, *added]), is_terminating(live))


@dataclass(frozen=True)
class Digester:
    """Computes the digests that the inventory stores, and compares objects with them.

    A Secret's digests are keyed, because anyone could test guesses of its value against a plain digest.
    Without a key, no digest of a Secret is stored.
    """

    key: bytes | None = field(repr=False)

    def entry(
        self, manifest: Manifest, live: LiveSummary | None, earlier: InventoryEntry | None = None
    ) -> InventoryEntry:
        """Return the object's inventory entry. `live` is None if nothing was applied since `earlier`."""
        _, kind, namespace, name = manifest.key
        entry = InventoryEntry(api_version=manifest.api_version, kind=kind, namespace=namespace, name=name)
        if live:
            return entry.with_changes(
                sent=self._manifest_digest(manifest),
                live=self._protect_secret(manifest, live.digest),
                inert=creation_only_digest(manifest),
            )
        return entry.with_changes(sent=earlier.sent, inert=earlier.inert) if earlier else entry

    def is_unchanged(self, manifest: Manifest, stored: InventoryEntry) -> bool:
        """Return whether the manifest is the same as the one that we last applied."""
        return bool(stored.sent) and self._manifest_digest(manifest) == stored.sent

    def in_sync(self, manifest: Manifest, live: LiveSummary, stored: InventoryEntry) -> bool:
        """Return whether neither the manifest nor the live object has changed since the last apply."""
        live_is_unchanged = self._protect_secret(manifest, live.digest) == stored.live
        return live_is_unchanged and not live.terminating and self.is_unchanged(manifest, stored)

    def _manifest_digest(self, manifest: Manifest) -> str:
        return self._protect_secret(
            manifest, _digest([ignored_fields.blank_ignored(manifest), manifest.ignored])
        )

    def _protect_secret(self, manifest: Manifest, digest: str) -> str:
        if manifest.key.group_kind != SECRET:
            return digest
        return _digest(digest, self.key) if self.key else ""


def creation_only_digest(manifest: Manifest) -> str:
    """Return a digest of the fields that take effect only when the object is created, or ""."""
    part = creation_only_fields(manifest)
    return _digest(part) if part else ""


def tree_digest(manifests: Iterable[Manifest]) -> str:
    """Return a short id for manifests that have no commit. Users see the id, so Secrets are left out."""
    bodies = [
        ignored_fields.blank_ignored(manifest) for manifest in manifests if manifest.key.group_kind != SECRET
    ]
    return _digest(bodies)[:7]


def _digest(value: Any, key: bytes = b"") -> str:
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(text, digest_size=12, key=key).hexdigest()


def _select_fields(value: Any, fields: Json) -> Any:
    """Return the parts of a value that a `fieldsV1` tree lists. A leaf of the tree selects all below it."""
    if not fields:
        return value
    if isinstance(value, dict):
        return {
            step: _select_fields(value.get(step[2:]), below)
            for step, below in fields.items()
            if step[:2] == "f:"
        }
    if not isinstance(value, list):
        return value
    # Keep the live order, which matters for init containers and env.
    return [
        _select_fields(item, below)
        for item in value
        for step, below in fields.items()
        if matches_item(step, item)
    ]
