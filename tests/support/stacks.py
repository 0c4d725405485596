"""Nodes and pods as HAMi and Huawei Cloud write them, and a `World` that has them."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from reconciler.cluster.parsing import parse_node, with_resolved_pods
from tests.support.world import World

WORD = "Ascend910B3"
HAMI_CHIP, CLOUD_CHIP = f"huawei.com/{WORD}", "huawei.com/ascend-1980"
MEMORY, TEMPLATES = 65536, (16384, 32768)
CLOUD_STATUS = "huawei.com/ascend-1980-status"
CLOUD_POD = "cce.kubectl.kubernetes.io/ascend-1980-configuration"


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_body(name, resources, annotations=None, conditions=(), allocatable=None, **metadata):
    status = {
        "capacity": {resource: str(amount) for resource, amount in resources.items()},
        "allocatable": {
            key: str(value) for key, value in ((allocatable or resources) | {"pods": 110}).items()
        },
        "conditions": list(conditions),
    }
    metadata = {"name": name, "uid": name, "annotations": annotations or {}, **metadata}
    return {"metadata": metadata, "spec": {}, "status": status}


def written_by(manager, at, *annotations):
    fields = {"f:metadata": {"f:annotations": {f"f:{key}": {} for key in annotations}}}
    return {"manager": manager, "operation": "Update", "time": timestamp(at), "fieldsV1": fields}


def register(uuids, unhealthy="", word=WORD, cores=20):
    """Zero values are left out, as Go does."""
    entries = (
        {"id": uuid, "index": index, "count": 4, "devmem": MEMORY, "devcore": cores, "type": word}
        | {"health": uuid not in unhealthy}
        for index, uuid in enumerate(uuids)
    )
    return json.dumps([{key: value for key, value in entry.items() if value} for entry in entries])


def hami_node(name, at, uuids="ABCDEFGH", unhealthy="", word=WORD, cores=20, annotations=None):
    """Each letter is the UUID of a chip. The plugin last wrote at the time `at`, in a zone of its own."""
    keys = f"hami.io/node-register-{word}", f"hami.io/node-handshake-{word}"
    annotations = {"hami-vnpu-core": "true"} | (annotations or {})
    values = register(uuids, unhealthy, word, cores), "Reported_2001.01.02 15:04:05"
    resource = f"huawei.com/{word}"
    return node_body(
        name,
        {resource: 4 * len(uuids)},
        dict(zip(keys, values, strict=True)) | annotations,
        allocatable={resource: 4 * (len(uuids) - len(unhealthy))},
        managedFields=[written_by("ascend-device-plugin", at, *keys)],
    )


def cloud_node(name, faulty=(), mask=None, allocatable=None, **fields):
    mask = mask or hex(2**64 - 256 + sum(2**chip for chip in faulty))
    offered = {CLOUD_CHIP: 8 - len(faulty) if allocatable is None else allocatable}
    return node_body(name, {CLOUD_CHIP: 8}, {CLOUD_STATUS: mask}, allocatable=offered, **fields)


def node_condition(name, changed_at, confirmed_at=None, status="True"):
    heartbeat = {"lastHeartbeatTime": timestamp(confirmed_at)} if confirmed_at else {}
    return {"type": name, "status": status, "lastTransitionTime": timestamp(changed_at), **heartbeat}


class StackWorld(World):
    """A `World` whose nodes are given as Node objects. MindCluster's reports stay, as after a migration."""

    def put(self, *bodies):
        for body in bodies:
            name = body["metadata"]["name"]
            self.nodes[name] = replace(parse_node(body), taints=self.nodes[name].taints)
        return self

    def hami(self, name="n1", age=0, **options):
        return self.put(hami_node(name, self.now - age, **options))

    def hami_pod(self, name, uuids="A", node="n1", memory=MEMORY, word=WORD, record=None, **spec):
        record = record or "".join(f"{uuid},{word},{memory},0:" for uuid in uuids) + ";"
        return self.pod(
            name,
            node,
            chips=(),
            annotations={f"hami.io/{word}-devices-allocated": record},
            resources={f"huawei.com/{word}": str(len(uuids)), f"huawei.com/{word}-memory": str(memory)},
            **{"schedulerName": "hami-scheduler", **spec},
        )

    def cloud_pod(self, name, chips=(0,), node="n1", record=None, **spec):
        record = record or json.dumps({"devices": [{"device_id": str(chip)} for chip in chips]})
        resources = {CLOUD_CHIP: str(len(chips))}
        return self.pod(name, node, chips=(), annotations={CLOUD_POD: record}, resources=resources, **spec)

    @property
    def cluster(self):
        cluster = super().cluster
        reports = {**cluster.reports, "HAMi": {HAMI_CHIP: TEMPLATES}}
        return with_resolved_pods(replace(cluster, reports=reports))

    def health(self, node="n1"):
        return self.decide().healths[node]


def hami_world(**options):
    return StackWorld(pool={"resource": HAMI_CHIP}, **options).hami("n1").hami("n2", uuids="IJKLMNOP")


def cloud_world(**options):
    return StackWorld(pool={"resource": CLOUD_CHIP}, **options).put(cloud_node("n1"), cloud_node("n2"))
