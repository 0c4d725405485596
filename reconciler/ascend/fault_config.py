"""The Device Plugin's fault tables. A key of its ConfigMap replaces a built-in table whole."""

from collections.abc import Mapping, Sequence
from typing import Any

NAMESPACE = "kube-system"
NAME = "mindx-dl-fault-config"
CODES, CUSTOMIZATION = "faultCode.json", "faultCustomization.json"
FREQUENCY, DURATION = "FaultFrequency", "FaultDuration"

# The plugin skips a rule outside these bounds, with only a line in its log.
WINDOWS = range(60, 864_000 + 1)
TIMEOUTS = range(600 + 1)

Table = dict[str, Any]


def is_code_table(table: Any) -> bool:
    return (
        isinstance(table, dict)
        and "SeparateNPUCodes" in table
        and all(_is_codes(codes) for key, codes in table.items() if key.endswith("Codes"))
    )


def is_customization(table: Any) -> bool:
    return (
        isinstance(table, dict)
        and all(isinstance(table.get(key), list) for key in (FREQUENCY, DURATION))
        and all(
            isinstance(rule, dict) and _is_codes(rule.get("EventId"))
            for rule in table[FREQUENCY] + table[DURATION]
        )
    )


def with_levels(base: Table, levels: Mapping[str, Sequence[str]]) -> Table:
    moved = {code for codes in levels.values() for code in codes}
    table = {key: _without(codes, moved) if key.endswith("Codes") else codes for key, codes in base.items()}
    return table | {
        f"{level}Codes": [*table.get(f"{level}Codes", []), *codes] for level, codes in levels.items()
    }


def with_rules(base: Table, key: str, rules: Sequence[Table]) -> Table:
    """The plugin heeds one rule for each code, so ours take their codes out of the others."""
    taken: set[str] = set()
    merged = []
    for rule in (*rules, *base[key]):
        if codes := _without(rule["EventId"], taken):
            merged.append(rule | {"EventId": codes})
            taken.update(code.upper() for code in codes)
    return base | {key: merged}


def frequency_rule(codes: Sequence[str], times: int, window: int, level: str) -> Table:
    return {"EventId": list(codes), "TimeWindow": window, "Times": times, "FaultHandling": level}


def duration_rule(codes: Sequence[str], timeout: int, level: str) -> Table:
    return {"EventId": list(codes), "FaultTimeout": timeout, "RecoverTimeout": 60, "FaultHandling": level}


def _is_codes(codes: Any) -> bool:
    return isinstance(codes, list) and all(isinstance(code, str) for code in codes)


def _without(codes: Sequence[str], taken: set[str]) -> list[str]:
    return [code for code in codes if code.upper() not in taken]
