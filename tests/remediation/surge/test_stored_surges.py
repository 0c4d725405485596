"""How the ledger stores moves that start their replacements first."""

import json
from pathlib import Path

from reconciler.state.ledger import Ledger

SAMPLE = Path(__file__).parents[2] / "kube" / "formats" / "ledger-3-surges.json"


def test_format_3_opens_whole_and_each_new_field_of_a_move_requires_it():
    ledger = Ledger.model_validate_json(SAMPLE.read_text())
    assert ledger.model_dump(mode="json", by_alias=True) == json.loads(SAMPLE.read_text())
    assert [ledger.with_changes(moves=(move,)).format_version for move in ledger.moves] == [3, 3, 3]
