"""What the tests of sync windows share."""

from reconciler.core.well_known import MAINTENANCE_TAINT

ALWAYS = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "description": "launch"}
HOLD = {"node": "npu-1", "chip": 3, "reason": "ticket 7"}


def is_tainted(cluster, node):
    return any(
        taint["key"] == MAINTENANCE_TAINT for taint in cluster.get("node", node)["spec"].get("taints", [])
    )


def isolated(cli):
    return [(entry["node"], entry["chip"]) for entry in cli.json("status").json["isolations"]]
