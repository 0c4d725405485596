"""Our state in the cluster: versioned, gzipped JSON documents, each in one ConfigMap or in several."""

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
from reconciler.state.records import Stored

S = TypeVar("S", bound=Stored)

INVENTORY_PREFIX = "inventory-"
LEDGER, CONTROLS = "ledger", "controls"
PART_PREFIX = "part-"
PART_BYTES = 900_000  # a ConfigMap holds 1 MiB

_WITHOUT_BULK = 1  # an inventory's format 2 only adds that, so a small one stays open to older readers
_FILE = "state.json.gz"
_PART_OF = f"{well_known.GROUP}/part-of"
_DIGEST_KEY = "digest-key"


_CONFLICT_ATTEMPTS = 20


class Changed(Failure):
    def __init__(self, name: str) -> None:
        super().__init__("state", f"another process changed {name} meanwhile; run it again")


class Slot(Generic[S]):
    """A write succeeds only over the version that was last read or written here."""

    def __init__(self, name: str, model: type[S]) -> None:
        self.name = name
        self.value: S | None = None
        self._model = model
        self._version: str | None = None
        self._parted = False
        self._bulk = Bulk()
        self._written: deque[str] = deque(maxlen=100)

    def has_seen(self, version: str | None) -> bool:
        """A watch brings our own writes back, late."""
        return version == self._version or version in self._written

    async def update(self, client: Client, change: Callable[[S | None], S | None]) -> None:
        """Writes the changed value. After a conflict it reads again, and changes that."""
        for attempts_left in reversed(range(_CONFLICT_ATTEMPTS)):
            try:
                if (value := change(self.value)) is not None:
                    await self.write(client, value)
                return
            except Changed:
                if not attempts_left:
                    raise
                await self.read(client)

    async def change(self, client: Client, changed: Callable[[S], S]) -> tuple[S, S]:
        """The value before and after. For a model that can be empty, which stands for an absent one."""
        before = self._model()

        def change(stored: S | None) -> S | None:
            nonlocal before
            before = stored or self._model()
            return after if (after := changed(before)) != before else stored

        await self.read(client)
        await self.update(client, change)
        return before, self.value or self._model()

    async def read(self, client: Client) -> S | None:
        for _ in range(_CONFLICT_ATTEMPTS):
            body = await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, self.name)
            version = dig(body, "metadata", "resourceVersion")
            if self.value is not None and version == self._version:
                return self.value
            names = [
                *_named(body, "parts"),
                *(each for each in _named(body, "bulk") if each not in self._bulk.names),
            ]
            parts = {name: await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, name) for name in names}
            self.value, earlier, self._version = None, self._version, version
            if all(parts.values()) or earlier == version:  # or else a writer has just replaced them
                break
        self._parted = bool(_named(body, "parts"))
        self.value = self._bulk.joined(decode(self._model, body, parts, self._bulk)) if body else None
        self._bulk = self._bulk if body else Bulk()
        return self.value

    async def write(self, client: Client, value: S) -> None:
        """Later parts go first and the head last, so a reader or a crash sees the old whole or the new."""
        if value == self.value:
            return
        content, bulk = self._bulk.split(value)
        head, *rest = _packed(content.model_dump_json(by_alias=True).encode())
        label = {_PART_OF: hashlib.sha256(self.name.encode()).hexdigest()[:32]}
        is_new = bool(bulk.entries and not bulk.names)
        # On a first write too: a writer that was killed may have left some.
        leaves_parts = rest or self._parted or bulk is not self._bulk or not self._written
        old = await _parts_labelled(client, label) if leaves_parts else []
        if is_new:
            bulk.name(await _create_parts(client, _packed(bulk.dump()), label))
        named = {"parts": await _create_parts(client, rest, label), "bulk": bulk.names}
        data = {
            "version": str(
                _WITHOUT_BULK if isinstance(value, Inventory) and not bulk.names else value.VERSION
            )
        } | {key: " ".join(names) for key, names in named.items() if names}
        body = _config_map(self.name, head, data, {})
        try:
            if self._version is None:
                body = await create_state(client, CONFIG_MAPS, body)
            else:
                body["metadata"]["resourceVersion"] = self._version
                body = await client.update(CONFIG_MAPS, body)
        except ApiError as refusal:
            if refusal.status == 409 or (refusal.status == 404 and self._version):
                raise Changed(self.name) from None
            raise
        self.value, self._version = value, body["metadata"]["resourceVersion"]
        self._parted, self._bulk = bool(rest), bulk
        self._written.append(body["metadata"]["resourceVersion"])
        for each in (each for each in old if each["name"] not in bulk.names):
            await client.delete(CONFIG_MAPS, well_known.STATE_NAMESPACE, each["name"], each["uid"])


def _packed(content: bytes) -> list[bytes]:
    packed = gzip.compress(content, compresslevel=1, mtime=0)  # an eviction waits for the ledger's
    return [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]


async def _create_parts(client: Client, parts: Sequence[bytes], label: dict[str, str]) -> list[str]:
    names = [f"{PART_PREFIX}{secrets.token_hex(8)}" for _ in parts]
    for name, part in zip(names, parts, strict=True):
        await create_state(client, CONFIG_MAPS, _config_map(name, part, {}, label))
    return names


def _config_map(name: str, content: bytes, data: Json, labels: Json) -> Json:
    metadata = {"namespace": well_known.STATE_NAMESPACE, "name": name, "labels": labels}
    return {"metadata": metadata, "data": data, "binaryData": {_FILE: base64.b64encode(content).decode()}}


async def _parts_labelled(client: Client, label: dict[str, str]) -> list[Json]:
    pages = client.pages(CONFIG_MAPS, well_known.STATE_NAMESPACE, f"{_PART_OF}={label[_PART_OF]}")
    return [body["metadata"] async for page, _ in pages for body in page]


def _named(head: Json | None, key: str) -> list[str]:
    return str(dig(head, "data", key) or "").split()


async def inventory_names(client: Client) -> list[str]:
    names = [
        body["metadata"]["name"]
        async for page, _ in client.pages(CONFIG_MAPS, well_known.STATE_NAMESPACE)
        for body in page
    ]
    return [name.removeprefix(INVENTORY_PREFIX) for name in names if name.startswith(INVENTORY_PREFIX)]


def controls_slot() -> Slot[Controls]:
    return Slot(CONTROLS, Controls)


def inventory_slot(name: str) -> Slot[Inventory]:
    return Slot(INVENTORY_PREFIX + name, Inventory)


def ledger_slot() -> Slot[Ledger]:
    return Slot(LEDGER, Ledger)


def decode(model: type[S], body: Json, parts: Mapping[str, Json | None], bulk: Bulk) -> S:
    """The head's value. `bulk` is the one that was last read, and is made the one that this head names."""
    what = f"ConfigMap {well_known.STATE_NAMESPACE}/{body['metadata']['name']}"
    version = dig(body, "data", "version") or ""
    if version.isdecimal() and int(version) > model.VERSION:
        raise Failure("state", f"{what} has format {version}, from a later release; upgrade npu-reconciler")

    def unpacked(*bodies: Json | None) -> bytes:
        return gzip.decompress(
            b"".join(base64.b64decode((each or {})["binaryData"][_FILE]) for each in bodies)
        )

    try:
        value = model.model_validate_json(unpacked(body, *map(parts.get, _named(body, "parts"))))
        if (names := _named(body, "bulk")) != bulk.names:
            bulk.load(names, lambda: unpacked(*map(parts.get, names)))
        return value
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        raise Failure("state", f"{what} is damaged; restore it, or delete it to start afresh") from None


async def create_state(client: Client, resource: Resource, body: Json) -> Json:
    """Creates an object in our namespace, and the namespace first if it is missing."""
    try:
        return await client.create(resource, body)
    except ApiError as refusal:
        if refusal.status != 404:
            raise
    try:
        await client.create(NAMESPACES, {"metadata": {"name": well_known.STATE_NAMESPACE}})
    except ApiError as refusal:
        if refusal.status != 409:
            raise
    return await client.create(resource, body)


async def read_digest_key(client: Client) -> bytes | None:
    """The key of Secrets' digests. Without it, each Secret costs a dry run."""
    try:
        key = dig(await client.get(SECRETS, well_known.STATE_NAMESPACE, _DIGEST_KEY), "data", "key")
    except ApiError as refusal:
        if refusal.status != 403:
            raise
        return None
    return base64.b64decode(key) if key else None


async def create_digest_key(client: Client) -> bytes | None:
    body = {
        "metadata": {"namespace": well_known.STATE_NAMESPACE, "name": _DIGEST_KEY},
        "data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()},
    }
    try:
        await create_state(client, SECRETS, body)
    except ApiError as refusal:
        if refusal.status not in (403, 409):
            raise
    return await read_digest_key(client)
