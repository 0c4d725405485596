"""The stored formats of planned work. Every later release must be able to open these samples."""

import json
from pathlib import Path

import pytest

from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger

FORMATS = Path(__file__).parents[2] / "kube" / "formats"


@pytest.mark.parametrize(
    ("model", "file", "version"),
    [(Ledger, "ledger-3-planned-work.json", 3), (Inventory, "inventory-4-planned-work.json", 4)],
)
def test_the_sample_opens_whole(model, file, version):
    text = (FORMATS / file).read_text()
    document = model.model_validate_json(text)
    assert (document.model_dump(mode="json", by_alias=True), document.format_version) == (
        json.loads(text),
        version,
    )


@pytest.mark.parametrize("kept", ["maintenancePlans", "replaceFirst", "burnIn", None])
def test_an_inventory_is_format_4_only_while_it_has_a_field_of_that_format(kept):
    content = json.loads((FORMATS / "inventory-4-planned-work.json").read_text())
    for record in (content, content["policies"][0]["spec"], content["chipPolicies"][0]["spec"]):
        for field in {"maintenancePlans", "replaceFirst", "burnIn"} - {kept}:
            record.pop(field, None)
    assert Inventory.model_validate_json(json.dumps(content)).format_version == (4 if kept else 1)
