"""The formats of the Slurm inventory after the first. Every later release must be able to open them."""

import json
from pathlib import Path

from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.stored_formats import SlurmInventory


def test_format_2_of_the_inventory_opens_whole():
    text = (Path(__file__).parent / "formats" / "inventory-2.json").read_text()
    inventory = store.decode(SlurmInventory, text, "inventory")
    assert inventory.model_dump(mode="json", by_alias=True) == json.loads(text)["state"]
    assert (inventory.format_version, inventory.with_changes(newest_revision=None).format_version) == (2, 1)
