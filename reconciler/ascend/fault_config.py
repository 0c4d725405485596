"""Edits the Device Plugin's fault tables, faultCode.json and faultCustomization.json.

A table in the plugin's ConfigMap completely replaces the plugin's built-in table. So these functions start
from the vendor's whole table, and return a whole table.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from reconciler.ascend.fault_levels import MANUALLY_SEPARATE

NAMESPACE = "kube-system"
NAME = "mindx-dl-fault-config"
CODES, CUSTOMIZATION = "faultCode.json", "faultCustomization.json"
FREQUENCY, DURATION = "FaultFrequency", "FaultDuration"

# The Device Plugin ignores an entry whose seconds are outside these ranges, and only logs that it did.
WINDOWS = range(60, 864_000 + 1)
TIMEOUTS = range(600 + 1)

Table = dict[str, Any]


def is_code_table(table: Any) -> bool:
    """Return whether parsed JSON has the structure of the vendor's faultCode.json."""
    return (
        isinstance(table, dict)
        and "SeparateNPUCodes" in table
        and all(_is_code_list(codes) for key, codes in table.items() if key.endswith("Codes"))
    )


def is_customization(table: Any) -> bool:
    """Return whether parsed JSON has the structure of the vendor's faultCustomization.json."""
    return (
        isinstance(table, dict)
        and all(isinstance(table.get(key), list) for key in (FREQUENCY, DURATION))
        and all(
            isinstance(entry, dict) and _is_code_list(entry.get("EventId"))
            for entry in table[FREQUENCY] + table[DURATION]
        )
    )


def with_levels(base: Table, levels: Mapping[str, Sequence[str]]) -> Table:
    """Return a copy of a faultCode.json table in which fault codes get the levels in `levels`."""
    moved = {code for codes in levels.values() for code in codes}
    table = {
        key: _without_codes(codes, moved) if key.endswith("Codes") else codes for key, codes in base.items()
    }
    return table | {
        f"{level}Codes": [*table.get(f"{level}Codes", []), *codes] for level, codes in levels.items()
    }


def with_rules(base: Table, key: str, rules: Sequence[Table]) -> Table:
    """Return a copy of a faultCustomization.json table, with `rules` added at the start of the list at `key`.

    The Device Plugin uses only one entry for each fault code. So each code is kept only in the first entry
    that lists the code.
    """
    taken: set[str] = set()
    merged = []
    for entry in (*rules, *base[key]):
        if codes := _without_codes(entry["EventId"], taken):
            merged.append(entry | {"EventId": codes})
            taken.update(code.upper() for code in codes)
    return base | {key: merged}


def frequency_rule(codes: Sequence[str], times: int, window: int, level: str, *, for_v26: bool) -> Table:
    """Return an entry for faultCustomization.json that raises a repeated fault to the level `level`.

    The entry applies when the fault occurs `times` times in `window` seconds. From v26, the plugin drops an
    entry that only time can clear, unless the entry says after how long. Earlier releases ignore that field.
    """
    rule = {"EventId": list(codes), "TimeWindow": window, "Times": times, "FaultHandling": level}
    return rule | {"ReleaseTimeWindow": window} if for_v26 and level != MANUALLY_SEPARATE else rule


def duration_rule(codes: Sequence[str], timeout: int, level: str) -> Table:
    """Return an entry for faultCustomization.json that raises a long fault to the level `level`.

    The entry applies when the fault lasts for `timeout` seconds.
    """
    return {"EventId": list(codes), "FaultTimeout": timeout, "RecoverTimeout": 60, "FaultHandling": level}


def _is_code_list(codes: Any) -> bool:
    return isinstance(codes, list) and all(isinstance(code, str) for code in codes)


def _without_codes(codes: Sequence[str], taken: set[str]) -> list[str]:
    return [code for code in codes if code.upper() not in taken]
