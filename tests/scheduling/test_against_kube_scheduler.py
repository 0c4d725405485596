"""The verdict on a voluntary move, against what the real kube-scheduler then does with the replacement."""

import random

import pytest

from tests.support.objects import deployment, manifest, moved, pool
from tests.support.seeds import seeds
from tests.support.waiting import until

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NODES = ("npu-0", "npu-1", "npu-2")
# Each seed has one of these, on top of random chip counts.
OBSTACLES = (
    "chips",
    "own anti-affinity",
    "resident's anti-affinity",
    "zone anti-affinity",
    "host port",
    "volume",
    "topology spread",
)
SEEDS = seeds("MOVE_SEEDS", 14, in_make_test=len(OBSTACLES))


def avoiding(app, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def pod_spec(body):
    return body["spec"]["template"]["spec"]


def add_volume(cluster, zones):
    name = cluster.namespace
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}]
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = common | {
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/weights"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    claim = common | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(manifest("v1", "PersistentVolume", name, spec=volume))
    # A claim that comes before the controller knows its volume is bound only at the next resync.
    until(lambda: cluster.get("persistentvolume", name)["status"]["phase"] == "Available")
    cluster.apply(manifest("v1", "PersistentVolumeClaim", name, spec=claim))
    until(lambda: cluster.get("pvc", name)["status"]["phase"] == "Bound")
    return [{"name": "weights", "persistentVolumeClaim": {"claimName": name}}]


def draw(cluster, pick, obstacle):
    """Returns the Deployment that has to move, and one resident for each other node."""
    mover = deployment("mover", moved("grace"), chips=pick.choice([1, 2, 4]))
    residents = [
        deployment(f"resident{index}", chips=pick.choice([1, 2, 5, 7, 8]), nodeSelector={HOSTNAME: node})
        for index, node in enumerate(NODES[1:])
    ]
    chosen = pick.choice(residents)
    if obstacle == "own anti-affinity":
        pod_spec(mover)["affinity"] = avoiding(chosen["metadata"]["name"], pick.choice([HOSTNAME, ZONE]))
    elif obstacle in ("resident's anti-affinity", "zone anti-affinity"):
        pod_spec(chosen)["affinity"] = avoiding("mover", ZONE if obstacle.startswith("zone") else HOSTNAME)
    elif obstacle == "host port":
        for body in (mover, chosen):
            pod_spec(body)["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8000}]
    elif obstacle == "topology spread":
        selector = {
            "matchExpressions": [
                {"key": "app", "operator": "In", "values": ["mover", chosen["metadata"]["name"]]}
            ]
        }
        spread = {"maxSkew": 1, "topologyKey": pick.choice([HOSTNAME, ZONE]), "labelSelector": selector}
        policies = {
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": pick.choice(["Ignore", "Honor"]),
        }
        pod_spec(mover)["topologySpreadConstraints"] = [spread | policies]
    elif obstacle == "volume":
        pod_spec(mover)["volumes"] = add_volume(cluster, ["a", pick.choice("bc")])
    return mover, residents


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pod_is_evicted_exactly_if_the_scheduler_places_its_replacement(
    cli, cluster, repo, seed, record_property
):
    pick = random.Random(seed)
    mover, residents = draw(cluster, pick, OBSTACLES[seed % len(OBSTACLES)])
    cluster.add_simulated_nodes(NODES[0])
    cluster.patch("node", NODES[0], {"metadata": {"labels": {ZONE: "a"}}})
    cli("sync", repo.write("a.yaml", pool(NODES), mover)).expect(0)
    [old] = cluster.until_running(1)
    cluster.add_simulated_nodes(*NODES[1:])
    for node in NODES[1:]:
        cluster.patch("node", node, {"metadata": {"labels": {ZONE: pick.choice("bbc")}}})
    cluster.apply(*residents)
    cluster.until_running(3)

    [move] = cli.json("sync", repo.write("a.yaml", pool(NODES, maintenance=[NODES[0]]), mover)).json["moves"]
    record_property("verdicts", move["state"])
    if move["state"] != "issued":
        assert "no other node has room for the replacement pod" in move["reason"]
        assert old in cluster.running()
        cluster.delete("pod", old.name)

    def outcome():
        for pod in cluster.items("pods"):
            if pod["metadata"]["labels"]["app"] == "mover" and pod["metadata"]["uid"] != old.uid:
                reasons = [condition.get("reason") for condition in pod["status"].get("conditions", [])]
                return pod["spec"].get("nodeName") or ("Unschedulable" in reasons and "unschedulable")
        return None

    assert until(outcome) in (NODES[1:] if move["state"] == "issued" else ["unschedulable"])
