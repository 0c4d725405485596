"""The annotations with which HAMi's plugin and its two schedulers exchange chips."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.core.objects import Json, annotations_of
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.hami.models import model_of

REGISTER_PREFIX = "hami.io/node-register-"
HANDSHAKE_PREFIX = "hami.io/node-handshake-"
SOFT_SLICING = "hami-vnpu-core"
ASSIGNED_NODE = "hami.io/vgpu-node"
BIND_PHASE = "hami.io/bind-phase"


class ChipShare(NamedTuple):
    """What one container has of one chip."""

    chip_id: str
    memory: int
    cores: int


def chip_id(node: str, chip: int) -> str:
    """Return the ID of a simulated chip, in the form of a real chip's VDie ID."""
    digest = hashlib.sha256(f"{node} {chip}".encode()).hexdigest().upper()
    return "-".join(digest[start : start + 8] for start in range(0, 40, 8))


def words_of(node: Json) -> list[str]:
    """Return the words, such as Ascend910B3, for which HAMi's plugin has registered chips on a node."""
    keys = annotations_of(node)
    return [key.removeprefix(REGISTER_PREFIX) for key in keys if key.startswith(REGISTER_PREFIX)]


def registered_chips(node: Json, word: str) -> list[Json]:
    """Return the entries of a node's report, or no entries if the report is absent or malformed."""
    try:
        entries = json.loads(annotations_of(node).get(REGISTER_PREFIX + word, ""))
    except ValueError:
        return []
    is_valid = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    return [entry for entry in entries if "id" in entry] if is_valid else []


def is_soft_sliced(pod: Json) -> bool:
    """Return whether a pod asks for exact amounts of memory and cores, and not for a vNPU template."""
    return annotations_of(pod).get("huawei.com/vnpu-mode") == "hami-core"


def work_list_key(word: str) -> str:
    return f"hami.io/{word}-devices-to-allocate"


def shares_of(pod: Json, word: str) -> list[list[ChipShare]]:
    """Return the shares that a scheduler gave to each container of a pod."""
    containers = annotations_of(pod).get(_record_key(word), "").split(";")[:-1]
    return [[_parse_share(device) for device in text.split(":") if device] for text in containers]


def assignment(
    node: str, word: str, shares: Sequence[Sequence[ChipShare]], *, names_templates: bool, names_sizes: bool
) -> dict[str, str]:
    """Return the annotations with which a scheduler gives `shares` to the containers of a pod."""
    record = "".join(
        "".join(f"{share.chip_id},{word},{share.memory},{share.cores}:" for share in container) + ";"
        for container in shares
    )
    devices = [
        without_zeros(
            {"UUID": share.chip_id}
            | ({"temp": model_of(word).templates.get(share.memory)} if names_templates else {})
            | ({"memory": share.memory, "core": share.cores} if names_sizes else {})
        )
        for container in shares
        for share in container
    ]
    return {
        _record_key(word): record,
        work_list_key(word): record,
        f"huawei.com/{word}": helpers.compact_json(devices),
        ASSIGNED_NODE: node,
        BIND_PHASE: "allocating",
        **dict.fromkeys(("hami.io/vgpu-time", "hami.io/bind-time", "predicate-time"), str(int(time.time()))),
    }


def without_zeros(fields: Mapping[str, object]) -> Json:
    """Leave out the fields that are zero, false or empty, as HAMi's JSON does."""
    return {key: value for key, value in fields.items() if value}


def _record_key(word: str) -> str:
    return f"hami.io/{word}-devices-allocated"


def _parse_share(text: str) -> ChipShare:
    identifier, _, memory, cores = text.split(",")
    return ChipShare(identifier, int(memory), int(cores))
