"""Parses the health reports that are about a whole node, and not about single chips.

One report is NodeD's node-info ConfigMap. The other is the Device Plugin's report on the network switch
inside an A3 server.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reconciler.ascend.report_format import PARSE_ERRORS, check_code, validate_code

NAMESPACE = "mindx-dl"
NAME_PREFIX = "mindx-dl-nodeinfo-"

# NodeD rewrites an unchanged fault every half hour. This allows it to miss one rewrite.
STALE_AFTER = 65 * 60

HEALTHY = "Healthy"
SUB_HEALTHY = "SubHealthy"
PRE_SEPARATE = "PreSeparate"
UNHEALTHY = "UnHealthy"
STATUSES = (HEALTHY, SUB_HEALTHY, PRE_SEPARATE, UNHEALTHY)


@dataclass(frozen=True)
class NodeInfo:
    """The health of a whole node, or of the network switch inside an A3 server.

    If `problem` is set, the report could not be read and the health is unknown.
    """

    status: str = HEALTHY
    codes: tuple[str, ...] = ()
    updated: float | None = None
    problem: str = ""


def parse_node_info(data: Mapping[str, str]) -> NodeInfo:
    """Parse the data of a node-info ConfigMap. If the data is invalid, the result has `problem` set."""
    try:
        report = json.loads(data["NodeInfo"])
        info = report["NodeInfo"]
        if report.get("CheckCode") != check_code(info):
            return NodeInfo(
                problem=(
                    "the node-info report does not match its CheckCode (checksum); check NodeD on the node"
                )
            )
        # A v5 report contains only a heartbeat. A v7 report has no heartbeat, and has `updateTime` instead.
        heartbeat = info.get("HeartbeatTime")
        updated = (
            datetime.fromisoformat(data["updateTime"]).timestamp() if "updateTime" in data else heartbeat
        )
        codes = [code for device in info.get("FaultDevList") or [] for code in device["FaultCode"] or []]
        status = info.get("NodeStatus") or (HEALTHY if heartbeat else "")
        return _build_node_info(status, codes, None if updated is None else float(updated))
    except PARSE_ERRORS:
        return NodeInfo(problem="the node-info report is malformed; check NodeD on the node")


def parse_switch_info(text: str) -> NodeInfo:
    """Parse the Device Plugin's report on the network switch inside a server.

    `text` is the value of `SwitchInfoCfg` in the device-info ConfigMap. If the text is invalid, the result
    has `problem` set.
    """
    try:
        report = json.loads(text)
        return _build_node_info(
            report["NodeStatus"] or HEALTHY, [_switch_code(entry) for entry in report["FaultCode"] or []]
        )
    except PARSE_ERRORS:
        return NodeInfo(
            problem=(
                "the health report of the server's internal network switch is malformed; check the node's "
                "Device Plugin"
            )
        )


def _switch_code(entry: str) -> Any:
    """Return the fault code from one entry in the report on a server's network switch.

    In MindCluster v6, the entry is the code itself. In later releases, the entry is a JSON object.
    """
    return json.loads(entry)["AssembledFaultCode"] if entry.startswith("{") else entry


def _build_node_info(status: str, codes: list[Any], updated: float | None = None) -> NodeInfo:
    if status not in STATUSES:
        raise ValueError(status)
    return NodeInfo(status, tuple(sorted(set(map(validate_code, codes)))), updated)
