"""Parts of a pod spec that limit its nodes, and volumes. Pods are selected by their label `app`."""

from tests.support.objects import manifest
from tests.support.waiting import until

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def term(key, *apps, **fields):
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": list(apps)}]}
    return {"topologyKey": key, "labelSelector": selector, **fields}


def beside(*terms):
    return {"podAffinity": {_REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {_REQUIRED: list(terms)}}


def spread(key, *apps, **fields):
    return term(key, *apps, **{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields})


def ports(number, **fields):
    """Fields for a container."""
    return {"ports": [{"containerPort": number, "hostPort": number, **fields}]}


def node_terms(key, *values):
    return {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]
    }


def on_nodes(key, *values):
    return {"nodeAffinity": {_REQUIRED: node_terms(key, *values)}}


def pod_spec(body):
    return body["spec"]["template"]["spec"]


def mounting(name):
    return {"volumes": [{"name": "weights", "persistentVolumeClaim": {"claimName": name}}]}


def volume(name, key, *values, mode="ReadWriteOnce", **spec):
    usual = {
        "accessModes": [mode],
        "storageClassName": "",
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/weights"},
        "nodeAffinity": {"required": node_terms(key, *values)},
    }
    return manifest("v1", "PersistentVolume", name, spec=usual | spec)


def claim(name, mode="ReadWriteOnce", **spec):
    """A claim of the volume that has the same name."""
    usual = {"accessModes": [mode], "storageClassName": "", "volumeName": name}
    return manifest(
        "v1",
        "PersistentVolumeClaim",
        name,
        spec=usual | {"resources": {"requests": {"storage": "1Gi"}}} | spec,
    )


def add_volume(cluster, key, *values, mode="ReadWriteOnce", is_claimed=True):
    """Creates a volume that is named after the test's namespace. Gives the fields of a pod that mounts it."""
    name = cluster.namespace
    cluster.apply(volume(name, key, *values, mode=mode))
    # A claim that comes before the controller knows its volume is bound only at the next resync.
    until(lambda: cluster.get("persistentvolume", name)["status"]["phase"] == "Available")
    if is_claimed:
        cluster.apply(claim(name, mode))
        until(lambda: cluster.get("pvc", name)["status"]["phase"] == "Bound")
    return mounting(name)
