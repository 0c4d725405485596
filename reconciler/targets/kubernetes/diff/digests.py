"""Digests that show an object to be in sync without a request."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from reconciler.api.documents import Manifest
from reconciler.core.objects import SECRET, Json, is_terminating
from reconciler.state.inventory import Entry
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.field_sets import names
from reconciler.targets.kubernetes.diff.field_takeover import RECONCILERS
from reconciler.targets.kubernetes.diff.ownership import entries_of, is_person, owned_fields
from reconciler.targets.kubernetes.diff.recreate import inert_part


class Live(NamedTuple):
    """All that a plan needs of a live object that is in sync."""

    uid: str
    digest: str
    terminating: bool


def summarise(live: Json, name: str) -> Live:
    """The digest covers the UID, the fields that we own and their values. Status is none of these."""
    owned = owned_fields(live, name)
    uid = live["metadata"]["uid"]
    values = _project(live, owned["fields"]) if owned else None
    # What these have added is no field of ours, and is drift or a fight all the same.
    added = [
        each.get("fieldsV1")
        for each in entries_of(live)
        if is_person(each["manager"]) or each["manager"] in RECONCILERS
    ]
    return Live(uid, _digest([uid, owned, values, *added]), is_terminating(live))


@dataclass(frozen=True)
class Digester:
    """A Secret's digests are stored only under a key, since a guess can be tried against a plain one."""

    key: bytes | None = field(repr=False)

    def entry(self, manifest: Manifest, live: Live | None, earlier: Entry | None = None) -> Entry:
        """With no `live`, nothing has been sent since the `earlier` one."""
        _, kind, namespace, name = manifest.key
        entry = Entry(api_version=manifest.api_version, kind=kind, namespace=namespace, name=name)
        if live:
            return entry.but(
                sent=self._sent(manifest),
                live=self._keyed(manifest, live.digest),
                inert=inert_digest(manifest),
            )
        return entry.but(sent=earlier.sent, inert=earlier.inert) if earlier else entry

    def is_unchanged(self, manifest: Manifest, stored: Entry) -> bool:
        """Whether it is what we last sent."""
        return bool(stored.sent) and self._sent(manifest) == stored.sent

    def in_sync(self, manifest: Manifest, live: Live, stored: Entry) -> bool:
        same = self._keyed(manifest, live.digest) == stored.live
        return same and not live.terminating and self.is_unchanged(manifest, stored)

    def _sent(self, manifest: Manifest) -> str:
        return self._keyed(manifest, _digest([ignored_fields.blanked(manifest), manifest.ignored]))

    def _keyed(self, manifest: Manifest, digest: str) -> str:
        if manifest.key.group_kind != SECRET:
            return digest
        return _digest(digest, self.key) if self.key else ""


def inert_digest(manifest: Manifest) -> str:
    return _digest(part) if (part := inert_part(manifest)) else ""


def tree_digest(manifests: Iterable[Manifest]) -> str:
    """Stands for a commit. It is shown, so Secrets are left out."""
    return _digest([ignored_fields.blanked(each) for each in manifests if each.key.group_kind != SECRET])[:7]


def _digest(value: Any, key: bytes = b"") -> str:
    return hashlib.blake2b(
        orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=12, key=key
    ).hexdigest()


def _project(value: Any, fields: Json) -> Any:
    """The parts of a value that a `fieldsV1` tree names. A leaf stands for all that is below it."""
    if not fields:
        return value
    if isinstance(value, dict):
        return {
            step: _project(value.get(step[2:]), below) for step, below in fields.items() if step[:2] == "f:"
        }
    if not isinstance(value, list):
        return value
    # In the live order, which matters for init containers and env.
    return [_project(item, below) for item in value for step, below in fields.items() if names(step, item)]
