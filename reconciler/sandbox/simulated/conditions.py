"""Writes some of a Node's conditions, and keeps those that other programs have written."""

from collections.abc import Sequence

from reconciler.core.objects import Json, dig
from reconciler.core.resources import NODES
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.sandbox.simulated import helpers

_DETECTED = "SimulatedCheck"


def new_condition(name: str, status: str) -> Json:
    """Return a node condition that has just changed."""
    return {"type": name, "status": status, "lastTransitionTime": helpers.timestamp()}


def detected_condition(name: str, status: str) -> Json:
    """Return a condition that has just changed, as a node problem detector writes it."""
    return new_condition(name, status) | {"reason": _DETECTED, "lastHeartbeatTime": helpers.timestamp()}


async def confirm_conditions(client: Client, node: Json) -> None:
    """Renew the heartbeat of each detected condition. This fails if `node` is out of date."""
    existing = dig(node, "status", "conditions") or []
    heartbeat = {"lastHeartbeatTime": helpers.timestamp()}
    confirmed = [item | heartbeat if item.get("reason") == _DETECTED else item for item in existing]
    if confirmed != existing:
        metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
        patch = {"metadata": metadata, "status": {"conditions": confirmed}}
        await client.merge(NODES, patch, subresource="status")


async def set_conditions(client: Client, node: str, conditions: Sequence[Json], **status: Json) -> None:
    """Add or replace `conditions`, together with the other fields of the Node's status in `status`."""
    while body := await client.get(NODES, "", node):
        existing = dig(body, "status", "conditions") or []
        by_type = {condition["type"]: condition for condition in (*existing, *conditions)}
        patch = {
            "metadata": {"name": node, "resourceVersion": body["metadata"]["resourceVersion"]},
            "status": {**status, "conditions": list(by_type.values())},
        }
        try:
            await client.merge(NODES, patch, subresource="status")
            return
        except ApiError as error:
            if error.status != 409:
                raise
