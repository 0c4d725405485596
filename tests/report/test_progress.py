"""The progress that a leader stores on its Lease. During an upgrade, an older release writes it."""

import json
from pathlib import Path

from reconciler.report.progress import Progress


def test_format_1_opens_whole():
    text = (Path(__file__).parent / "formats/progress-1.json").read_text()
    progress = Progress.parse(text)
    assert progress.model_dump(mode="json", by_alias=True, exclude_unset=True) == json.loads(text)
    assert progress.error_rule is None
