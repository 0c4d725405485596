"""Public faults as the ConfigMaps that ClusterD reads."""

from reconciler.ascend import clusterd
from reconciler.ascend.chips import chip_id
from reconciler.kube.client import Client
from reconciler.kube.resources import CONFIG_MAPS
from reconciler.spec import marks
from reconciler.spec.ledger import PublicFault
from reconciler.spec.objects import Json, dig

_RECORD = "record"  # our own copy, so that a fault can be recovered though the ledger is lost


def read(body: Json) -> PublicFault | None:
    try:
        return PublicFault.model_validate_json(dig(body, "data", _RECORD) or "")
    except ValueError:
        return None


async def send(client: Client, fault: PublicFault) -> None:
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
            "namespace": marks.STATE_NAMESPACE,
            "name": fault.id,
            "labels": clusterd.PUBLIC_FAULT_LABELS,
        },
        "data": {clusterd.PUBLIC_FAULT_KEY: message, _RECORD: fault.model_dump_json(by_alias=True)},
    }
    await client.apply(CONFIG_MAPS, body, marks.GROUP)


async def discard(client: Client, fault: PublicFault) -> None:
    if body := await client.get(CONFIG_MAPS, marks.STATE_NAMESPACE, fault.id):
        await client.delete(CONFIG_MAPS, marks.STATE_NAMESPACE, fault.id, body["metadata"]["uid"])
