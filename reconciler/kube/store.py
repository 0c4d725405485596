"""Stores the inventory, the ledger and the controls in the cluster, as versioned, gzipped JSON.

Each document has one main ConfigMap, called the head. Content that does not fit in the head goes into
additional ConfigMaps, called parts.
"""

import base64
import gzip
import hashlib
import secrets
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig
from reconciler.core.resources import CONFIG_MAPS, NAMESPACES, SECRETS, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.inventory_shards import Bulk
from reconciler.state.controls import Controls
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.state.records import StoredDocument

S = TypeVar("S", bound=StoredDocument)

INVENTORY_PREFIX = "inventory-"
LEDGER = "ledger"
CONTROLS = "controls"
PART_PREFIX = "part-"
PART_BYTES = 900_000  # a ConfigMap is limited to 1 MiB

_FIRST_FORMAT_WITH_BULK = 2
_CONTENT_KEY = "state.json.gz"
_PART_OF_LABEL = f"{well_known.GROUP}/part-of"
_DIGEST_KEY_SECRET = "digest-key"
_CONFLICT_ATTEMPTS = 20


class WriteConflict(Failure):
    """The error that is raised when a stored document cannot be written because of a newer version.

    Another process changed the document after this process had read the document.
    """

    def __init__(self, name: str) -> None:
        super().__init__(
            "state", f"another process changed {name} in the cluster at the same time; run the command again"
        )


class DocumentStore(Generic[S]):
    """Reads and writes one stored document: an inventory, the ledger or the controls.

    A write fails if another process has changed the document since this store last read or wrote it.
    """

    def __init__(self, name: str, model: type[S]) -> None:
        self.name = name
        self.value: S | None = None
        self._model = model
        self._version: str | None = None
        self._has_parts = False
        self._bulk = Bulk()
        self._written_versions: deque[str] = deque(maxlen=100)

    def has_seen(self, version: str | None) -> bool:
        """Return whether this store has already read or written the resourceVersion `version`.

        A watch delivers events with a delay. This check lets the caller ignore events for the store's own
        writes.
        """
        return version == self._version or version in self._written_versions

    async def update(self, client: Client, transform: Callable[[S | None], S | None]) -> None:
        """Apply `transform` to the last known value of the document, and write the result.

        If `transform` returns None, nothing is written. If another process has changed the document, read the
        document again and retry.
        """
        for attempts_left in reversed(range(_CONFLICT_ATTEMPTS)):
            try:
                value = transform(self.value)
                if value is not None:
                    await self.write(client, value)
                return
            except WriteConflict:
                if not attempts_left:
                    raise
                await self.read(client)

    async def change(self, client: Client, transform: Callable[[S], S]) -> tuple[S, S]:
        """Read the document, apply `transform`, and write the result. Return the old and the new value.

        A missing document counts as an empty document, so every field of the document's class needs a
        default.
        """
        before = self._model()

        def transform_stored(stored: S | None) -> S | None:
            nonlocal before
            before = stored or self._model()
            after = transform(before)
            return stored if after == before else after

        await self.read(client)
        await self.update(client, transform_stored)
        return before, self.value or self._model()

    async def read(self, client: Client) -> S | None:
        """Read and return the document. Return None if it does not exist."""
        for _ in range(_CONFLICT_ATTEMPTS):
            body = await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, self.name)
            version = dig(body, "metadata", "resourceVersion")
            if self.value is not None and version == self._version:
                return self.value
            names = [
                *_part_names(body, "parts"),
                *(name for name in _part_names(body, "bulk") if name not in self._bulk.names),
            ]
            parts = {name: await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, name) for name in names}
            previous_version = self._version
            self._version = version
            self.value = None
            # A part is missing if a writer has just replaced it. Read again, unless the head is unchanged.
            if all(parts.values()) or previous_version == version:
                break
        self._has_parts = bool(_part_names(body, "parts"))
        if body:
            self.value = self._bulk.join(decode(self._model, body, parts, self._bulk))
        else:
            self._bulk = Bulk()
        return self.value

    async def write(self, client: Client, value: S) -> None:
        """Write the document. Raise `WriteConflict` if another process has changed the document.

        A large document needs several ConfigMaps. The main ConfigMap, which lists the others, is written
        last. So a reader sees either the complete old document or the complete new document, even after a
        crash.
        """
        if value == self.value:
            return
        content, bulk = self._bulk.split(value)
        head, *rest = _compress_and_split(content.model_dump_json(by_alias=True).encode())
        label = {_PART_OF_LABEL: hashlib.sha256(self.name.encode()).hexdigest()[:32]}
        is_new_bulk = bool(bulk.entries and not bulk.names)
        # Also look for old parts on our first write, because a writer that was killed may have left some.
        may_have_old_parts = rest or self._has_parts or bulk is not self._bulk or not self._written_versions
        old_parts = await _list_parts(client, label) if may_have_old_parts else []
        if is_new_bulk:
            bulk.set_names(await _create_parts(client, _compress_and_split(bulk.dump()), label))
        part_names = {"parts": await _create_parts(client, rest, label), "bulk": bulk.names}
        version = max(value.format_version, _FIRST_FORMAT_WITH_BULK if bulk.names else 1)
        data = {"version": str(version)} | {
            key: " ".join(names) for key, names in part_names.items() if names
        }
        body = _config_map(self.name, head, data, {})
        try:
            if self._version is None:
                body = await create_state(client, CONFIG_MAPS, body)
            else:
                body["metadata"]["resourceVersion"] = self._version
                body = await client.update(CONFIG_MAPS, body)
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and self._version):
                raise WriteConflict(self.name) from None
            raise
        self.value = value
        self._version = body["metadata"]["resourceVersion"]
        self._has_parts = bool(rest)
        self._bulk = bulk
        self._written_versions.append(body["metadata"]["resourceVersion"])
        for part in old_parts:
            if part["name"] not in bulk.names:
                await client.delete(CONFIG_MAPS, well_known.STATE_NAMESPACE, part["name"], part["uid"])


def _compress_and_split(content: bytes) -> list[bytes]:
    # The fastest compression level, because every eviction waits for a write of the ledger.
    packed = gzip.compress(content, compresslevel=1, mtime=0)
    return [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]


async def _create_parts(client: Client, parts: Sequence[bytes], label: dict[str, str]) -> list[str]:
    names = [f"{PART_PREFIX}{secrets.token_hex(8)}" for _ in parts]
    for name, part in zip(names, parts, strict=True):
        await create_state(client, CONFIG_MAPS, _config_map(name, part, {}, label))
    return names


def _config_map(name: str, content: bytes, data: Json, labels: Json) -> Json:
    metadata = {"namespace": well_known.STATE_NAMESPACE, "name": name, "labels": labels}
    return {
        "metadata": metadata,
        "data": data,
        "binaryData": {_CONTENT_KEY: base64.b64encode(content).decode()},
    }


async def _list_parts(client: Client, label: dict[str, str]) -> list[Json]:
    pages = client.pages(CONFIG_MAPS, well_known.STATE_NAMESPACE, f"{_PART_OF_LABEL}={label[_PART_OF_LABEL]}")
    return [body["metadata"] async for page, _ in pages for body in page]


def _part_names(head: Json | None, key: str) -> list[str]:
    """Return the names of the additional ConfigMaps that a document's main ConfigMap lists under `key`."""
    return str(dig(head, "data", key) or "").split()


async def inventory_names(client: Client) -> list[str]:
    """Return the names of the applications that have an inventory in the cluster."""
    names = [
        body["metadata"]["name"]
        async for page, _ in client.pages(CONFIG_MAPS, well_known.STATE_NAMESPACE)
        for body in page
    ]
    return [name.removeprefix(INVENTORY_PREFIX) for name in names if name.startswith(INVENTORY_PREFIX)]


def controls_document() -> DocumentStore[Controls]:
    """Return a `DocumentStore` that reads and writes the controls."""
    return DocumentStore(CONTROLS, Controls)


def inventory_document(name: str) -> DocumentStore[Inventory]:
    """Return a `DocumentStore` that reads and writes the inventory of the application `name`."""
    return DocumentStore(INVENTORY_PREFIX + name, Inventory)


def ledger_document() -> DocumentStore[Ledger]:
    """Return a `DocumentStore` that reads and writes the ledger."""
    return DocumentStore(LEDGER, Ledger)


def decode(model: type[S], body: Json, parts: Mapping[str, Json | None], bulk: Bulk) -> S:
    """Parse a stored document from its main ConfigMap (`body`) and its additional ConfigMaps (`parts`).

    A large inventory stores most entries in separate ConfigMaps. The separately stored entries are loaded
    into `bulk`, and are not in the result. Call `Bulk.join` to get the complete inventory.
    """
    config_map = f"ConfigMap {well_known.STATE_NAMESPACE}/{body['metadata']['name']}"
    version = dig(body, "data", "version") or ""
    if version.isdecimal() and int(version) > model.VERSION:
        raise Failure(
            "state",
            f"{config_map} was written by a newer release (format version {version}); upgrade npu-reconciler",
        )

    def decompress(*bodies: Json | None) -> bytes:
        return gzip.decompress(
            b"".join(base64.b64decode((part or {})["binaryData"][_CONTENT_KEY]) for part in bodies)
        )

    try:
        value = model.model_validate_json(decompress(body, *map(parts.get, _part_names(body, "parts"))))
        names = _part_names(body, "bulk")
        if names != bulk.names:
            bulk.load(names, lambda: decompress(*map(parts.get, names)))
        return value
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        raise Failure(
            "state",
            f"{config_map} is damaged; restore the ConfigMap from a backup, "
            "or delete the ConfigMap to start again without the data that it stored",
        ) from None


async def create_state(client: Client, resource: Resource, body: Json) -> Json:
    """Create an object in the reconciler's namespace. A missing namespace is created first."""
    try:
        return await client.create(resource, body)
    except ApiError as error:
        if error.status != 404:
            raise
    try:
        await client.create(NAMESPACES, {"metadata": {"name": well_known.STATE_NAMESPACE}})
    except ApiError as error:
        if error.status != 409:
            raise
    return await client.create(resource, body)


async def read_digest_key(client: Client) -> bytes | None:
    """Return the cryptographic key that is used to compute digests of Secrets.

    Return None if the key does not exist, or if permission to read the key is denied. Without the key, a sync
    needs a dry run to find out whether a Secret has changed.
    """
    try:
        key = dig(await client.get(SECRETS, well_known.STATE_NAMESPACE, _DIGEST_KEY_SECRET), "data", "key")
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return base64.b64decode(key) if key else None


async def create_digest_key(client: Client) -> bytes | None:
    """Return the cryptographic key for computing digests of Secrets, and create the key if it is missing.

    Return None if permission to create or read the key is denied.
    """
    body = {
        "metadata": {"namespace": well_known.STATE_NAMESPACE, "name": _DIGEST_KEY_SECRET},
        "data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()},
    }
    try:
        await create_state(client, SECRETS, body)
    except ApiError as error:
        if error.status not in (403, 409):
            raise
    return await read_digest_key(client)
