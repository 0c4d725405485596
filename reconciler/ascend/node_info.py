"""The health of a whole node, as NodeD reports it and as the Device Plugin reports an A3's switch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reconciler.ascend.report_format import MALFORMED, check_code, word

NAMESPACE = "mindx-dl"
NAME_PREFIX = "mindx-dl-nodeinfo-"

# NodeD rewrites an unchanged fault every half hour. Allow it to miss one.
STALE_AFTER = 65 * 60

HEALTHY, SUB_HEALTHY, PRE_SEPARATE, UNHEALTHY = STATUSES = (
    "Healthy",
    "SubHealthy",
    "PreSeparate",
    "UnHealthy",
)


@dataclass(frozen=True)
class NodeInfo:
    """With a `problem`, it says nothing about the node."""

    status: str = HEALTHY
    codes: tuple[str, ...] = ()
    updated: float | None = None
    problem: str = ""


def parse_node_info(data: Mapping[str, str]) -> NodeInfo:
    try:
        report = json.loads(data["NodeInfo"])
        info = report["NodeInfo"]
        if report.get("CheckCode") != check_code(info):
            return NodeInfo(problem="its node-info fails its CheckCode")
        # v5 is a heartbeat alone; v7 has none, and dates the ConfigMap instead.
        beat = info.get("HeartbeatTime")
        updated = datetime.fromisoformat(data["updateTime"]).timestamp() if "updateTime" in data else beat
        codes = [code for device in info.get("FaultDevList") or [] for code in device["FaultCode"] or []]
        status = info.get("NodeStatus") or (HEALTHY if beat else "")
        return _node_info(status, codes, None if updated is None else float(updated))
    except MALFORMED:
        return NodeInfo(problem="its node-info is malformed")


def parse_switch_info(text: str) -> NodeInfo:
    try:
        report = json.loads(text)
        return _node_info(
            report["NodeStatus"] or HEALTHY, [_switch_code(c) for c in report["FaultCode"] or []]
        )
    except MALFORMED:
        return NodeInfo(problem="its switch report is malformed")


def _switch_code(entry: str) -> Any:
    return json.loads(entry)["AssembledFaultCode"] if entry.startswith("{") else entry  # bare in v6


def _node_info(status: str, codes: list[Any], updated: float | None = None) -> NodeInfo:
    if status not in STATUSES:
        raise ValueError(status)
    return NodeInfo(status, tuple(sorted(set(map(word, codes)))), updated)
