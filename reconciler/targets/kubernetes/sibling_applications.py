"""The other names that one repository syncs to this cluster. What moves between them is handed over."""

import asyncio
from collections.abc import Awaitable, Callable

from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.state.inventory import Inventory

# Another name's objects at our revision; None if it follows another branch.
Renderer = Callable[[Desired, Inventory], Awaitable[Desired | None]]


class Siblings:
    """Renders them only when an object is about to be deleted or taken."""

    def __init__(self, client: Client, desired: Desired, render: Renderer) -> None:
        self._client = client
        self._desired = desired
        self._render = render
        self._lock = asyncio.Lock()
        self._keys: dict[str, set[Key] | None] | None = None  # None for a name that does not render

    async def claim_on(self, key: Key) -> str:
        """Why an object that we no longer declare has to stay; empty if no other name wants it."""
        for name, keys in (await self._rendered()).items():
            if keys is None:
                return f"it may have moved to the name {name}, which does not render; mend that"
            if _has(keys, key):
                return f"it has moved to the name {name}, whose next sync takes it over"
        return ""

    async def is_given_up(self, name: str, key: Key) -> bool:
        keys = (await self._rendered()).get(name)
        return keys is not None and not _has(keys, key) and not self._desired.revision.uncommitted

    async def _rendered(self) -> dict[str, set[Key] | None]:
        async with self._lock:
            if self._keys is None:
                self._keys = {}
                for name in await store.inventory_names(self._client):
                    inventory = (
                        None
                        if name == self._desired.name
                        else await store.inventory_document(name).read(self._client)
                    )
                    if inventory and inventory.origin.repository == self._desired.revision.origin.repository:
                        await self._add(self._keys, name, inventory)
            return self._keys

    async def _add(self, keys: dict[str, set[Key] | None], name: str, inventory: Inventory) -> None:
        try:
            if other := await self._render(self._desired, inventory):
                keys[name] = None if errors_in(other.findings) else {each.key for each in other.manifests}
        except Failure:
            keys[name] = None


def _has(keys: set[Key], key: Key) -> bool:
    """With no cluster to ask, a cluster-wide kind may have been given a namespace."""
    return key in keys or (not key.namespace and any(each._replace(namespace="") == key for each in keys))
