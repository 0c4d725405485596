"""Our state in the cluster: one versioned, gzipped JSON document to a ConfigMap."""

import base64
import gzip
import secrets
import zlib
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, Resource
from reconciler.spec import marks
from reconciler.spec.findings import Failure
from reconciler.spec.inventory import Inventory
from reconciler.spec.ledger import Ledger
from reconciler.spec.models import Stored
from reconciler.spec.objects import Json, dig

S = TypeVar("S", bound=Stored)

INVENTORY_PREFIX = "inventory-"
LEDGER = "ledger"

_FILE = "state.json.gz"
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

    async def read(self, client: Client) -> S | None:
        body = await client.get(CONFIG_MAPS, marks.STATE_NAMESPACE, self.name)
        self.value = decode(self._model, body) if body else None
        self._version = dig(body, "metadata", "resourceVersion")
        return self.value

    async def write(self, client: Client, value: S) -> None:
        if value == self.value:
            return
        packed = gzip.compress(value.model_dump_json(by_alias=True).encode(), compresslevel=6, mtime=0)
        body: Json = {
            "metadata": {"namespace": marks.STATE_NAMESPACE, "name": self.name},
            "data": {"version": str(value.VERSION)},
            "binaryData": {_FILE: base64.b64encode(packed).decode()},
        }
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
        self._written.append(self._version)


def inventory_slot(name: str) -> Slot[Inventory]:
    return Slot(INVENTORY_PREFIX + name, Inventory)


def ledger_slot() -> Slot[Ledger]:
    return Slot(LEDGER, Ledger)


def decode(model: type[S], body: Json) -> S:
    what = f"ConfigMap {marks.STATE_NAMESPACE}/{body['metadata']['name']}"
    version = dig(body, "data", "version") or ""
    if version.isdecimal() and int(version) > model.VERSION:
        raise Failure("state", f"{what} has format {version}, from a later release; upgrade npu-reconciler")
    try:
        return model.model_validate_json(gzip.decompress(base64.b64decode(body["binaryData"][_FILE])))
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
        await client.create(NAMESPACES, {"metadata": {"name": marks.STATE_NAMESPACE}})
    except ApiError as refusal:
        if refusal.status != 409:
            raise
    return await client.create(resource, body)


async def read_digest_key(client: Client) -> bytes | None:
    """The key of Secrets' digests. Without it, each Secret costs a dry run."""
    try:
        key = dig(await client.get(SECRETS, marks.STATE_NAMESPACE, _DIGEST_KEY), "data", "key")
    except ApiError as refusal:
        if refusal.status != 403:
            raise
        return None
    return base64.b64decode(key) if key else None


async def create_digest_key(client: Client) -> bytes | None:
    body = {
        "metadata": {"namespace": marks.STATE_NAMESPACE, "name": _DIGEST_KEY},
        "data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()},
    }
    try:
        await create_state(client, SECRETS, body)
    except ApiError as refusal:
        if refusal.status not in (403, 409):
            raise
    return await read_digest_key(client)
