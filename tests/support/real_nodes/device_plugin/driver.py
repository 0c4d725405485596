"""The node's chips, as files in a folder of the node. Tests write the faults, and read the journal."""

import json
import time
from pathlib import Path

RESOURCE = "huawei.com/Ascend910"
CHIPS = [f"Ascend910-{number}" for number in range(8)]

_FOLDER = Path("/var/lib/npu")


def faults():
    """Return the time of each faulty chip's fault, by the chip's name."""
    return json.loads((_FOLDER / "faults.json").read_text())


def start_is_held():
    """Whether a test prolongs the moment after the plugin's start in which every chip looks healthy."""
    return (_FOLDER / "hold-start").exists()


def record(event, **details):
    with (_FOLDER / "journal.jsonl").open("a") as journal:
        journal.write(json.dumps({"event": event, "at": time.time(), **details}) + "\n")
