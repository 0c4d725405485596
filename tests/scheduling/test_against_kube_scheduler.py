"""The verdict on a voluntary move, against what the real kube-scheduler then does with the replacement."""

import random

import pytest

from tests.support.objects import deployment, manifest, moved, policy, pool
from tests.support.scheduling import (
    HOSTNAME,
    ZONE,
    add_volume,
    apart,
    beside,
    claim,
    pod_spec,
    ports,
    spread,
    term,
)
from tests.support.seeds import seeds
from tests.support.waiting import until

NODES = ("npu-0", "npu-1", "npu-2")


# Each of these adds one kind of obstacle to the Deployment that has to move, or to a resident.
def chips(cluster, pick, mover, resident):
    """Every seed has random chip counts."""


def own_anti_affinity(cluster, pick, mover, resident):
    pod_spec(mover)["affinity"] = apart(term(pick.choice([HOSTNAME, ZONE]), resident["metadata"]["name"]))


def residents_anti_affinity(cluster, pick, mover, resident):
    scope = pick.choice([{}, {"namespaces": ["default"]}, in_team("a"), in_team("b")])
    pod_spec(resident)["affinity"] = apart(term(pick.choice([HOSTNAME, ZONE]), "mover", **scope))


def pod_affinity(cluster, pick, mover, resident):
    scope = pick.choice([{}, {"namespaces": ["default", cluster.namespace]}, in_team("a"), in_team("first")])
    by_label = pick.choice([{}, {"matchLabelKeys": ["shard"]}, {"mismatchLabelKeys": ["rank"]}])
    keys = pick.sample([HOSTNAME, ZONE], pick.choice([1, 1, 2]))
    anchors = resident["metadata"]["name"], "first-anchor"
    pod_spec(mover)["affinity"] = beside(*(term(key, *anchors, **scope, **by_label) for key in keys))
    mover["spec"]["template"]["metadata"]["labels"] |= {"shard": "1", "rank": "1"}
    resident["spec"]["template"]["metadata"]["labels"] |= {
        "shard": pick.choice("12"),
        "rank": pick.choice("12"),
    }


def first_pod_of_a_group(cluster, pick, mover, resident):
    group = pick.choice([["mover"], ["mover", resident["metadata"]["name"]]])
    pod_spec(mover)["affinity"] = beside(term(pick.choice([HOSTNAME, ZONE]), *group))


def host_port(cluster, pick, mover, resident):
    for body in (mover, resident):
        address, protocol = (
            pick.choice(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
            pick.choice(["TCP"] * 3 + ["UDP"]),
        )
        if pick.random() < 0.3:
            pod_spec(body)["hostNetwork"] = True
            pod_spec(body)["containers"][0]["ports"] = [{"containerPort": 8000, "protocol": protocol}]
        else:
            pod_spec(body)["containers"][0] |= ports(8000, hostIP=address, protocol=protocol)


def volume(cluster, pick, mover, resident):
    pod_spec(mover).update(add_volume(cluster, ZONE, "a", pick.choice("bc")))


def topology_spread(cluster, pick, mover, resident):
    pod_spec(mover)["topologySpreadConstraints"] = [
        spread(
            key,
            *pick.sample(["mover", "resident0", "resident1"], pick.randint(2, 3)),
            nodeTaintsPolicy=pick.choice(["Ignore", "Honor"]),
            **pick.choice([{}, {}, {"minDomains": 3}, {"matchLabelKeys": ["pod-template-hash"]}]),
        )
        for key in pick.sample([HOSTNAME, ZONE], pick.randint(1, 2))
    ]


def in_team(name):
    """The test's namespace is in the team `first` until the mover runs, and then in the team `a`."""
    teams = {"key": "team", "operator": "In", "values": ["first", name]}
    return {"namespaceSelector": {"matchExpressions": [teams]}}


OBSTACLES = (
    pod_affinity,
    first_pod_of_a_group,
    host_port,
    volume,
    topology_spread,
    residents_anti_affinity,
    own_anti_affinity,
    chips,
)
SEEDS = seeds("MOVE_SEEDS", 2 * len(OBSTACLES), in_make_test=6)


def draw(cluster, pick, add_obstacle):
    """Returns the Deployment that has to move, and one resident for each other node."""
    mover = deployment("mover", moved("grace"), chips=pick.choice([1, 2, 4]))
    residents = [
        deployment(f"resident{index}", chips=pick.choice([1, 2, 5, 7, 8]), nodeSelector={HOSTNAME: node})
        for index, node in enumerate(NODES[1:])
    ]
    add_obstacle(cluster, pick, mover, pick.choice(residents))
    return mover, residents


def label(cluster, kind, name, labels):
    cluster.patch(kind, name, {"metadata": {"labels": labels}})


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pod_is_evicted_exactly_if_the_scheduler_places_its_replacement(
    cli, cluster, repo, seed, record_property
):
    pick = random.Random(seed)
    mover, residents = draw(cluster, pick, OBSTACLES[seed % len(OBSTACLES)])
    cluster.add_simulated_nodes(NODES[0])
    label(cluster, "node", NODES[0], {ZONE: "a"})
    # These let the mover start, whatever its pod affinity is.
    label(cluster, "namespace", cluster.namespace, {"team": "first"})
    anchor_labels = {"labels": {"app": "first-anchor", "shard": "1"}}
    cluster.apply(manifest("v1", "Pod", "first-anchor", anchor_labels, spec=pod_spec(deployment())))
    cluster.until_running(1)
    cli("sync", repo.write("a.yaml", pool(NODES), mover)).expect(0)
    [old] = (pod for pod in cluster.until_running(2) if pod.labels["app"] == "mover")
    cluster.delete("pod", "first-anchor")
    label(cluster, "namespace", cluster.namespace, {"team": "a"})
    cluster.add_simulated_nodes(*NODES[1:])
    for node in NODES[1:]:
        label(cluster, "node", node, {ZONE: pick.choice("bbc")})
    cluster.apply(*residents)
    cluster.until_running(3)

    replace_first = (seed + seed // len(OBSTACLES)) % 2 == 0  # each obstacle meets both values
    repo.write("a.yaml", pool(NODES, maintenance=[NODES[0]]), mover, policy(replaceFirst=replace_first))
    [move] = cli.json("sync", repo).json["moves"]
    record_property("verdicts", move["state"])
    if "waiting for the replacement to be created" in move["reason"]:
        assert replace_first
        assert until(lambda: replacement(cluster, old).get("spec", {}).get("nodeName")) in NODES[1:]
        assert old.uid in {pod.uid for pod in cluster.running()}  # being detached has changed its labels
    elif move["state"] == "issued":
        until(lambda: old.name not in cluster.names("pods"))
        # After the last anchor goes, the scheduler can take minutes to retry. A new label is quicker.
        for node in NODES[1:]:
            label(cluster, "node", node, {"retry": "now"})
        assert until(lambda: replacement(cluster, old).get("spec", {}).get("nodeName")) in NODES[1:]
    else:
        assert "no other node has room for the replacement pod" in move["reason"]
        assert old in cluster.running()
        cluster.delete("pod", old.name)
        [condition, *_] = until(lambda: replacement(cluster, old).get("status", {}).get("conditions"))
        assert condition.get("reason") == "Unschedulable"


def replacement(cluster, old):
    pods = (pod for pod in cluster.items("pods") if pod["metadata"]["labels"]["app"] == "mover")
    return next((pod for pod in pods if pod["metadata"]["uid"] != old.uid), {})


def test_a_held_chip_does_not_evict_a_pod_that_a_local_volume_pins(cli, cluster, repo):
    cluster.add_simulated_nodes(*NODES[:2])
    mounts = add_volume(cluster, HOSTNAME, NODES[0], is_claimed=False)
    repo.write("a.yaml", claim(cluster.namespace), deployment("model", moved("grace"), chips=1, **mounts))
    plan = cli.json("plan", repo).expect(1).json
    assert (plan["fit"]["fits"], plan["headroom"]["node"]) == ("yes", "no")
    cli("sync", repo).expect(0)
    [pod] = cluster.until_running(1)
    cli("hold", pod.node, pod.chips[0])
    [move] = cli.json("sync", repo).json["moves"]
    assert (move["state"], cluster.running()) == ("waiting", [pod])
    assert "because of a volume's node affinity on 1 node" in move["reason"]
