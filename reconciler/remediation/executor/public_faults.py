"""Reads and writes public faults, as the ConfigMaps that ClusterD watches."""

from reconciler.ascend import clusterd
from reconciler.ascend.chips import chip_id
from reconciler.core import well_known
from reconciler.core.objects import Json, dig
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.state.ledger import PublicFault

# The key of our own copy of the record, with which the fault can be cleared even if the ledger is lost.
_RECORD = "record"


def read(body: Json) -> PublicFault | None:
    """Return the public fault in a ConfigMap that the reconciler wrote, or None for malformed content."""
    try:
        return PublicFault.model_validate_json(dig(body, "data", _RECORD) or "")
    except ValueError:
        return None


async def send(client: Client, fault: PublicFault) -> None:
    """Create or update the ConfigMap of a public fault."""
    message = clusterd.public_fault_message(
        fault.id,
        fault.assertion,
        (fault.resource, fault.code),
        fault.node,
        chip_id(fault.chip),
        fault.sent_at,
    )
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "namespace": well_known.STATE_NAMESPACE,
            "name": fault.id,
            "labels": clusterd.PUBLIC_FAULT_LABELS,
        },
        "data": {clusterd.PUBLIC_FAULT_KEY: message, _RECORD: fault.model_dump_json(by_alias=True)},
    }
    await client.apply(CONFIG_MAPS, body, well_known.GROUP)


async def delete(client: Client, fault: PublicFault) -> None:
    """Delete the ConfigMap of a public fault. The deletion does not clear the fault in ClusterD."""
    if body := await client.get(CONFIG_MAPS, well_known.STATE_NAMESPACE, fault.id):
        await client.delete(CONFIG_MAPS, well_known.STATE_NAMESPACE, fault.id, body["metadata"]["uid"])
