"""What the state keeper holds in memory. `test_lost_state.py` tests what it restores."""

import asyncio
import gc
import weakref

from reconciler.core import well_known
from reconciler.core.resources import CONFIG_MAPS
from reconciler.daemon.state_keeper import StateKeeper
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.inventory_shards import MAX_ENTRIES_IN_HEAD
from reconciler.state.inventory import Inventory, InventoryEntry, Origin

NAME = "inventory-default"


def large_inventory(digest):
    entries = tuple(
        InventoryEntry(api_version="v1", kind="ConfigMap", namespace="a", name=f"a{number:04}", sent=digest)
        for number in range(MAX_ENTRIES_IN_HEAD + 1)
    )
    return Inventory(origin=Origin(repository="a", paths=(".",)), entries=entries)


def is_old_entry_kept(cluster, change):
    """Let a keeper read a large inventory, call `change`, and let the keeper check again."""

    async def scenario():
        async with Client.connect(str(cluster.home.kubeconfig)) as client:
            document = store.inventory_document("default")
            await document.write(client, large_inventory("old"))
            keeper = StateKeeper(client, dry_run=False)
            client.memory.forget(NAME)  # as in a process that has just started
            await keeper.load()
            old = weakref.ref(client.memory.get(NAME).value.entries[0])
            await change(client, document)
            del document
            await keeper.load()
            gc.collect()
            return old() is not None

    return asyncio.run(scenario())


def test_the_entries_that_a_sync_has_replaced_are_freed(cluster):
    async def sync(client, document):
        await document.write(client, large_inventory("new"))

    assert not is_old_entry_kept(cluster, sync)


def test_the_entries_of_an_application_that_was_removed_on_purpose_are_freed(cluster):
    async def remove(client, document):
        body = await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, NAME)
        client.memory.forget(NAME)
        await client.delete(CONFIG_MAPS, well_known.STATE_NAMESPACE, NAME, body["metadata"]["uid"])

    assert not is_old_entry_kept(cluster, remove)


def test_the_entries_of_a_lost_inventory_are_kept(cluster):
    async def lose(client, document):
        cluster.delete("configmaps", namespace=well_known.STATE_NAMESPACE)

    assert is_old_entry_kept(cluster, lose)
