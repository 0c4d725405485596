"""Digests that show an object to be in sync without a request."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from reconciler.plan.ownership import owned_fields
from reconciler.spec.documents import Manifest
from reconciler.spec.inventory import Entry
from reconciler.spec.objects import SECRET, Json, is_terminating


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
    return Live(uid, _digest([uid, owned, values]), is_terminating(live))


@dataclass(frozen=True)
class Digester:
    """A Secret's digests are stored only under a key, since a guess can be tried against a plain one."""

    key: bytes | None = field(repr=False)

    def entry(self, manifest: Manifest, live: Live | None) -> Entry:
        sent, seen = (_digest(manifest.body), live.digest) if live else ("", "")
        if live and manifest.key.group_kind == SECRET:
            sent, seen = (_digest(sent, self.key), _digest(seen, self.key)) if self.key else ("", "")
        _, kind, namespace, name = manifest.key
        return Entry(
            api_version=manifest.api_version, kind=kind, namespace=namespace, name=name, sent=sent, live=seen
        )

    def is_unchanged(self, manifest: Manifest, stored: Entry) -> bool:
        """Whether it is what we last sent. Never so of a Secret."""
        return _digest(manifest.body) == stored.sent

    def in_sync(self, manifest: Manifest, live: Live, stored: Entry) -> bool:
        return bool(stored.sent) and not live.terminating and self.entry(manifest, live) == stored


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
    keys = [(orjson.loads(step[2:]), below) for step, below in fields.items() if step[:2] == "k:"]
    members = [orjson.loads(step[2:]) for step in fields if step[:2] == "v:"]
    # In the live order, which matters for init containers and env.
    return [item for item in value if item in members] + [
        _project(item, below) for item in value for key, below in keys if _has_key(item, key)
    ]


def _has_key(item: Any, key: Json) -> bool:
    # A key may hold a default, such as a port's protocol, that the item leaves out.
    return isinstance(item, dict) and all(item.get(name, wanted) == wanted for name, wanted in key.items())
