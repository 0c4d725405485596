"""The formats of Slurm's documents after the first. Every later release must be able to open them."""

import json
from pathlib import Path

import pytest

from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory, SlurmRequeues


@pytest.mark.parametrize(
    ("file", "model", "without_additions", "earlier"),
    [
        ("inventory-2", SlurmInventory, {"newest_revision": None}, 1),
        ("inventory-3", SlurmInventory, {"chip_policies": ()}, 2),
        ("inventory-4", SlurmInventory, {"pools": ()}, 1),
        ("controls-2", SlurmControls, {"holds": {}, "breaker": None, "outages": ()}, 1),
        ("requeues-1", SlurmRequeues, {}, 1),
    ],
)
def test_a_format_opens_whole_and_is_used_only_when_needed(file, model, without_additions, earlier):
    text = (Path(__file__).parent / "formats" / f"{file}.json").read_text()
    document, stored = store.decode(model, text, file), json.loads(text)
    assert document.model_dump(mode="json", by_alias=True) == stored["state"]
    assert document.format_version == stored["version"] == int(file[-1])
    assert document.with_changes(**without_additions).format_version == earlier
