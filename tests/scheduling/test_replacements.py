"""A pod that still works is evicted only if the placement model proves that its replacement finds a node."""

import pytest

from reconciler.cluster.limits import Allowance, Limits, Queue, Quota, Volume
from tests.support.objects import CHIP, acjob, moved, pod_template, replicated
from tests.support.world import World

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
CHAT = {"app": "chat"}
CLAIM = {"volumes": [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]}


def draining(nodes=2, zones="abb"):
    """Node n1 is under maintenance."""
    world = World(nodes, pool={"maintenance": ["n1"]})
    for name, zone in zip(world.nodes, zones, strict=False):
        world.change(name, labels={HOSTNAME: name, ZONE: zone})
    return world


def avoiding(labels, key=HOSTNAME):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def listening(port):
    container = {"resources": {"requests": {CHIP: "1"}}, "ports": [{"containerPort": port}]}
    return {"hostNetwork": True, "containers": [container]}


def in_zone(zone):
    return [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]


@pytest.mark.parametrize(
    ("taken", "evicted"),
    [
        pytest.param([0, 1, 4, 5], [], id="two chips free in each ring"),
        pytest.param([0, 1, 2, 3], ["a"], id="one whole ring free"),
    ],
)
def test_a_volcano_pod_of_four_chips_needs_them_in_one_ring(taken, evicted):
    world = draining().pod("a", chips=range(4), schedulerName="volcano").pod("x", "n2", taken, of=None)
    assert world.step() == evicted
    assert evicted or "no other node has room" in world.move().reason


@pytest.mark.parametrize(
    ("resident", "evicted"),
    [
        pytest.param(avoiding(CHAT), [], id="excludes the pod from its node"),
        pytest.param(avoiding(CHAT, ZONE), [], id="excludes the pod from its zone"),
        pytest.param(avoiding({"app": "other"}), ["a"], id="excludes other pods"),
    ],
)
def test_the_anti_affinity_of_a_resident_pod_counts(resident, evicted):
    assert draining().pod("a", labels=CHAT).pod("x", "n2", of=None, **resident).step() == evicted


@pytest.mark.parametrize(("zones", "evicted"), [("abb", []), ("abc", ["a"])], ids=["same zone", "other zone"])
@pytest.mark.parametrize("owner", ["mover", "resident"])
def test_anti_affinity_reaches_every_node_of_a_zone(zones, evicted, owner):
    world = draining(3, zones)
    world.pod("a", labels=CHAT, **(avoiding({"app": "x"}, ZONE) if owner == "mover" else {}))
    world.pod(
        "x", "n2", range(8), None, {"app": "x"}, **(avoiding(CHAT, ZONE) if owner == "resident" else {})
    )
    assert world.step() == evicted


@pytest.mark.parametrize(("nodes", "evicted"), [(2, []), (3, ["a", "b"])], ids=["one node", "two nodes"])
def test_a_group_whose_pods_avoid_each_other_needs_a_node_for_each(nodes, evicted):
    world = draining(nodes).add(acjob("w", moved("grace")))
    world.pod("a", of="w", labels=CHAT | {"role": "master"}, **avoiding(CHAT))
    world.pod("b", "n2", [0, 1], of="w", labels=CHAT | {"role": "worker"}, **avoiding(CHAT))
    assert world.step() == evicted


@pytest.mark.parametrize(("port", "evicted"), [(8000, []), (8001, ["a"])], ids=["taken", "free"])
def test_a_host_port_has_to_be_free(port, evicted):
    assert draining().pod("a", **listening(8000)).pod("x", "n2", of=None, **listening(port)).step() == evicted


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        pytest.param(Limits(volumes={("ns", "weights"): Volume(True)}), "", id="shared"),
        pytest.param(
            Limits(volumes={("ns", "weights"): Volume(False, in_zone("b"))}), "", id="in the other zone"
        ),
        pytest.param(
            Limits(volumes={("ns", "weights"): Volume(False, in_zone("a"))}), "no other node", id="local"
        ),
        pytest.param(Limits(), "PersistentVolumeClaim ns/weights, which is not bound", id="not bound"),
        pytest.param(Limits(are_volumes_unread=True), "`reconciler install`", id="not readable"),
    ],
)
def test_a_volume_has_to_reach_the_other_node(limits, reason):
    world = draining().pod("a", **CLAIM)
    world.limits = limits
    assert world.step() == ([] if reason else ["a"])
    assert reason in world.move().reason


def test_a_single_node_volume_that_another_pod_uses_cannot_follow():
    world = draining().pod("a", **CLAIM).pod("x", chips=[], of=None, **CLAIM)
    world.limits = Limits(volumes={("ns", "weights"): Volume(False)})
    assert (world.step(), "another pod uses" in world.move().reason) == ([], True)


def quota(hard):
    return Quota("ns", "q", (Allowance("pods", hard, used=1),))


@pytest.mark.parametrize(
    ("limits", "evicted"),
    [
        pytest.param(Limits(quotas=frozenset({quota(hard=1)})), ["a"], id="within its quota"),
        pytest.param(Limits(quotas=frozenset({quota(hard=0)})), [], id="over its quota"),
        pytest.param(Limits(queues=frozenset({Queue("default", False)})), ["a"], id="limited queue"),
        pytest.param(Limits(queues=frozenset({Queue("default", True)})), [], id="closed queue"),
        pytest.param(Limits(are_quotas_unread=True, are_volumes_unread=True), ["a"], id="older permissions"),
    ],
)
def test_a_replacement_has_to_be_admitted(limits, evicted):
    world = draining().pod("a", schedulerName="volcano")
    world.limits = limits
    assert world.step() == evicted


@pytest.mark.parametrize(
    ("used", "is_exceeded"), [("1500m", False), ("1501m", True)], ids=["at the limit", "over the limit"]
)
def test_a_quota_is_exceeded_only_above_its_limit(used, is_exceeded):
    body = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "ns", "name": "q"}}
    body |= {"spec": {"hard": {"requests.cpu": "1.5"}}, "status": {"used": {"requests.cpu": used}}}
    assert Quota.of(body).is_exceeded == is_exceeded


def test_a_constraint_that_is_not_checked_is_named_and_moves_nothing():
    world = draining().pod("a", resourceClaims=[{"name": "link"}])
    assert (world.step(), "the effect of resource claims" in world.move().reason) == ([], True)
    assert world.fault().step() == ["a"]  # a pod that no longer works has nothing to lose


def test_a_pod_whose_template_names_its_node_would_come_back():
    world = draining().add(
        replicated("Deployment", "chat", moved("grace"), template=pod_template(nodeName="n1"))
    )
    assert (world.pod("a").step(), "nodeName" in world.move().reason) == ([], True)


def test_a_pending_pod_that_fits_nowhere_takes_no_room():
    world = draining().pod("a").pod("x", "n2", range(7), of=None).pod("queued", "", range(8), of=None)
    assert world.step() == ["a"]


@pytest.mark.parametrize(
    ("pending", "evicted"),
    [
        pytest.param({"priority": -10, "priorityClassName": "low"}, ["a"], id="low priority"),
        pytest.param(
            {"priority": 10, "priorityClassName": "high", "preemptionPolicy": "Never"},
            ["a"],
            id="never preempts",
        ),
        pytest.param({"priority": 10, "priorityClassName": "high"}, [], id="may preempt"),
    ],
)
def test_a_large_pending_pod_competes_only_if_it_may_preempt(pending, evicted):
    world = (
        draining().pod("a").pod("x", "n2", range(4), of=None).pod("queued", "", range(8), of=None, **pending)
    )
    assert world.step() == evicted
    assert evicted or "Pod ns/queued also needs a node" in world.move().reason


def test_a_pending_pod_may_take_the_chips_of_a_terminating_pod_too():
    world = (
        draining()
        .pod("a", chips=range(4))
        .pod("x", "n2", range(4), of=None)
        .pod("queued", "", range(8), of=None)
    )
    assert world.change("x", terminating=True).step() == []
    assert world.change("x", terminating=False).step() == ["a"]


@pytest.mark.parametrize(
    "pending",
    [
        pytest.param({"schedulingGates": [{"name": "queue"}]}, id="gated"),
        pytest.param(
            {"nodeSelector": {"no": "node"}, **avoiding(CHAT, ZONE)}, id="avoids the zone but has no node"
        ),
    ],
)
def test_a_pending_pod_that_cannot_be_scheduled_is_no_competitor(pending):
    assert draining().pod("a", chips=range(8), labels=CHAT).pod("queued", "", of=None, **pending).step() == [
        "a"
    ]


def test_a_group_with_a_launcher_that_has_no_chips_moves():
    world = draining().add(acjob("w", moved("grace")))
    world.pod("a", chips=[], of="w", resources={}).pod("b", of="w").pod("queued", "", of=None)
    assert world.step() == ["a", "b"]


@pytest.mark.parametrize(
    ("policy", "evicted"),
    [
        pytest.param({}, [], id="the drained zone counts as empty"),
        pytest.param({"maxSkew": 2}, ["a"], id="within the skew"),
        pytest.param({"nodeTaintsPolicy": "Honor"}, ["a"], id="tainted nodes are left out"),
    ],
)
def test_topology_spread_has_to_allow_another_zone(policy, evicted):
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    constraints = [spread | {"labelSelector": {"matchLabels": CHAT}} | policy]
    world = draining().pod("a", labels=CHAT, topologySpreadConstraints=constraints)
    assert world.pod("b", "n2", labels=CHAT, topologySpreadConstraints=constraints).step() == evicted


@pytest.mark.parametrize(("chips", "evicted"), [(1, ["a"]), (8, [])], ids=["the same chips", "more chips"])
def test_a_stateful_set_replaces_a_pod_from_its_new_template(chips, evicted):
    body = replicated("StatefulSet", "chat", moved("grace"), template=pod_template(chips))
    world = draining().add(body, status={"currentRevision": "old", "updateRevision": "new"})
    assert world.pod("a").pod("x", "n2", range(7), of=None).step() == evicted


@pytest.mark.parametrize(("zones", "evicted"), [("a", []), ("a__b", ["a"])], ids=["this zone", "both zones"])
def test_the_zone_label_of_a_volume_counts(zones, evicted):
    world = draining().pod("a", **CLAIM)
    world.limits = Limits(volumes={("ns", "weights"): Volume.of({"metadata": {"labels": {ZONE: zones}}})})
    assert world.step() == evicted


def test_a_single_node_volume_that_already_works_on_two_nodes_can_follow():
    world = draining().pod("a", **CLAIM).pod("b", "n2", **CLAIM)
    world.limits = Limits(volumes={("ns", "weights"): Volume(False)})
    assert world.step() == ["a"]


def test_a_pod_without_chips_can_move_to_a_node_without_chips():
    world = draining().pod("a", chips=[], resources={"cpu": "2"})
    world.change("n2", capacity={}, chips=frozenset(), allocatable={"cpu": 1000, "pods": 110}).reports[
        "n2"
    ] = None
    assert world.step() == []
    assert world.change("n2", allocatable={"cpu": 2000, "pods": 110}).step() == ["a"]


@pytest.mark.parametrize(("scheduler", "evicted"), [("volcano", []), ("default-scheduler", ["a"])])
def test_volcano_has_no_room_on_a_node_whose_allocatable_is_too_low(scheduler, evicted):
    world = draining().pod("a", schedulerName=scheduler).change("n2", allocatable={CHIP: 7, "pods": 110})
    assert world.step() == evicted
    assert ("Volcano does not use n2" in world.move().reason) == (not evicted)
    world.change("n2", allocatable={CHIP: 8, "pods": 110}).step()
    assert world.removed == ["a"]
