"""Encodes and decodes the ConfigMaps of a stored document, which hold versioned, gzipped JSON.

Each document has one main ConfigMap, called the head. Content that does not fit in the head goes into
additional ConfigMaps, called parts.
"""

import base64
import gzip
import zlib
from collections.abc import Mapping
from typing import TypeVar

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, annotations_of, dig
from reconciler.kube.inventory_shards import Bulk
from reconciler.kube.memory import Stamp
from reconciler.state.records import StoredDocument

S = TypeVar("S", bound=StoredDocument)

INVENTORY_PREFIX = "inventory-"
BACKUP_PREFIX = "backup-"
PART_PREFIX = "part-"
PART_BYTES = 900_000  # a ConfigMap is limited to 1 MiB
NOTES_KEY = "notes.json"

_CONTENT_KEY = "state.json.gz"


class UnreadableDocument(Failure):
    """The error that is raised when a stored document is damaged, or has a format of a newer release."""

    def __init__(self, message: str) -> None:
        super().__init__("state", message)


def compress_and_split(content: bytes) -> list[bytes]:
    # The fastest compression level, because every eviction waits for a write of the ledger.
    packed = gzip.compress(content, compresslevel=1, mtime=0)
    return [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]


def config_map(name: str, content: bytes, data: Json, labels: Json) -> Json:
    metadata = {"namespace": well_known.STATE_NAMESPACE, "name": name, "labels": labels}
    return {
        "metadata": metadata,
        "data": data,
        "binaryData": {_CONTENT_KEY: base64.b64encode(content).decode()},
    }


def part_names(head: Json | None, key: str) -> list[str]:
    """Return the names of the additional ConfigMaps that a document's main ConfigMap lists under `key`."""
    return str(dig(head, "data", key) or "").split()


def all_part_names(head: Json | None) -> list[str]:
    """Return the names of all the additional ConfigMaps of a document."""
    return [*part_names(head, "parts"), *part_names(head, "bulk")]


def stamp_of(head: Json) -> Stamp:
    """Return the stamp of the write that produced a document's main ConfigMap."""
    metadata = head["metadata"]
    restores = str(dig(head, "data", "restores") or "").split()
    return Stamp(metadata["uid"], int(metadata["resourceVersion"]), tuple(restores))


def is_forgotten(head: Json) -> bool:
    """Return whether an operator has marked an inventory, so that it is not restored after its deletion."""
    is_inventory: bool = head["metadata"]["name"].startswith(INVENTORY_PREFIX)
    return is_inventory and annotations_of(head).get(well_known.FORGET) == "true"


def describe(name: str) -> str:
    """Return the text that names the stored document `name` in messages."""
    return f"ConfigMap {well_known.STATE_NAMESPACE}/{name}"


def describe_loss(name: str, problem: str) -> str:
    """Return the warning that the stored document `name` has been lost."""
    message = f"{describe(name)} {problem}"
    if not name.startswith(INVENTORY_PREFIX):
        return message
    kubectl = f"kubectl -n {well_known.STATE_NAMESPACE}"
    return (
        f"{message}; to remove the application on purpose, stop its loop, and run: "
        f"{kubectl} annotate configmap {name} {well_known.FORGET}=true; "
        f"{kubectl} delete configmap {BACKUP_PREFIX}{name} {name} --ignore-not-found"
    )


def decode(model: type[S], body: Json, parts: Mapping[str, Json | None], bulk: Bulk) -> S:
    """Parse a stored document from its main ConfigMap (`body`) and its additional ConfigMaps (`parts`).

    A large inventory stores most entries in separate ConfigMaps. The separately stored entries are loaded
    into `bulk`, and are not in the result. Call `Bulk.join` to get the complete inventory.
    """
    location = describe(body["metadata"]["name"])
    version = dig(body, "data", "version") or ""
    if version.isdecimal() and int(version) > model.VERSION:
        raise UnreadableDocument(
            f"{location} was written by a newer release (format version {version}); upgrade npu-reconciler",
        )

    def decompress(*bodies: Json | None) -> bytes:
        return gzip.decompress(
            b"".join(base64.b64decode((part or {})["binaryData"][_CONTENT_KEY]) for part in bodies)
        )

    try:
        value = model.model_validate_json(decompress(body, *map(parts.get, part_names(body, "parts"))))
        names = part_names(body, "bulk")
        if names != bulk.names:
            bulk.load(names, lambda: decompress(*map(parts.get, names)))
        return value.with_notes(dig(body, "data", NOTES_KEY) or "")
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        raise UnreadableDocument(
            f"{location} is damaged; restore the ConfigMap from a backup, "
            "or delete the ConfigMap, so that a running loop restores the content that it last saw",
        ) from None
