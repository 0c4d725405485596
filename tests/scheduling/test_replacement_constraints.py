"""Pod affinity, topology spread, host ports and volumes, in the check before a voluntary move."""

from unittest.mock import Mock

import pytest

from reconciler.cluster.limits import Limits, Volume
from reconciler.core.pod_spec import requests_of
from reconciler.core.quantities import amounts
from reconciler.scheduling.predicates import matches_selector
from tests.support.objects import CHIP, acjob, moved, pod_template, replicated
from tests.support.scheduling import HOSTNAME, ZONE, apart, beside, mounting, ports, spread, term, volume
from tests.support.world import World

CHAT, CACHE = {"app": "chat"}, {"app": "cache"}
IN_TEAM = {"namespaceSelector": {"matchLabels": {"team": "a"}}}


def draining(zones="ab", **options):
    """Node n1 is under maintenance."""
    world = World(len(zones), pool={"maintenance": ["n1"]}, **options)
    for name, zone in zip(world.nodes, zones, strict=True):
        world.change(name, labels={HOSTNAME: name, ZONE: zone})
    return world


def outcome(world):
    """The evicted pods, or else the reason why the pod `a` stays."""
    return " ".join(world.step()) or world.move().reason


@pytest.mark.parametrize(
    ("key", "node", "expected"),
    [
        pytest.param(HOSTNAME, "n2", "", id="on a node with room"),
        pytest.param(HOSTNAME, "n1", "because of pod affinity on 1 node", id="on the drained node"),
        pytest.param(ZONE, "n1", "", id="in the same zone"),
        pytest.param(ZONE, "n3", "pod affinity on 1 node and too few free chips on 1", id="in a full zone"),
    ],
)
def test_a_replacement_has_to_be_near_its_anchor(key, node, expected):
    world = draining("aab").pod("a", affinity=beside(term(key, "cache"))).pod("x", "n3", range(8), None)
    assert world.pod("cache", node, [], None, CACHE).step() == ([] if expected else ["a"])
    assert expected in world.move().reason


@pytest.mark.parametrize(
    ("scope", "teams", "expected"),
    [
        pytest.param({}, {}, "no other node", id="own namespace"),
        pytest.param({"namespaces": ["other"]}, None, "", id="listed"),
        pytest.param({"namespaceSelector": {}}, None, "", id="all namespaces"),
        pytest.param(
            {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}},
            None,
            "",
            id="by name",
        ),
        pytest.param(IN_TEAM, {"other": {"team": "a"}}, "", id="selected"),
        pytest.param(IN_TEAM, {"other": {"team": "b"}}, "no other node", id="not selected"),
        pytest.param(IN_TEAM, None, "the permission to list its namespaces", id="not readable"),
    ],
)
def test_an_anchor_in_another_namespace(scope, teams, expected):
    world = draining().pod("a", affinity=beside(term(ZONE, "cache", **scope)))
    world.pod("cache", "n2", [], None, CACHE).change("cache", namespace="other")
    world.limits = Limits(namespaces=teams)
    assert world.step() == ([] if expected else ["a"])
    assert expected in world.move().reason


@pytest.mark.parametrize(("team", "evicted"), [("a", []), ("b", ["a"])], ids=["selected", "not selected"])
def test_a_residents_anti_affinity_applies_to_the_namespaces_that_it_selects(team, evicted):
    world = draining().pod("a", labels=CHAT)
    world.pod("x", "n2", of=None, affinity=apart(term(HOSTNAME, "chat", **IN_TEAM)))
    world.limits = Limits(namespaces={"ns": {"team": team}})
    assert world.step() == evicted


@pytest.mark.parametrize(
    ("field", "shard", "evicted"),
    [("matchLabelKeys", "1", ["a"]), ("matchLabelKeys", "2", []), ("mismatchLabelKeys", "1", [])],
)
def test_label_keys_narrow_the_anchors(field, shard, evicted):
    affinity = beside(term(ZONE, "cache", **{field: ["shard"]}))
    world = draining().pod("a", labels={"shard": "1"}, affinity=affinity)
    assert world.pod("cache", "n2", [], None, CACHE | {"shard": shard}).step() == evicted


def test_one_anchor_has_to_match_all_the_terms():
    world = draining().pod("a", affinity=beside(term(ZONE, "cache"), term(ZONE, "store")))
    assert world.pod("x", "n2", [], None, CACHE).pod("y", "n2", [], None, {"app": "store"}).step() == []


def test_a_terminating_anchor_is_not_relied_on():
    world = draining().pod("a", affinity=beside(term(ZONE, "cache"))).pod("cache", "n2", [], None, CACHE)
    assert world.change("cache", terminating=True).step() == []
    assert "the nodes that pod affinity would allow" in world.move().reason


def test_an_anchor_that_a_pending_pod_may_preempt_is_not_relied_on():
    world = (
        draining("abb").pod("a", affinity=beside(term(ZONE, "cache"))).pod("cache", "n2", [0], None, CACHE)
    )
    assert world.pod("urgent", "", range(8), None, priority=9, nodeSelector={HOSTNAME: "n2"}).step() == []
    assert world.change("cache", priority=9).step() == ["a"]


def test_the_only_pod_of_a_group_may_start_it_again_elsewhere():
    together = {"labels": CHAT, "affinity": beside(term(ZONE, "chat"))}
    assert draining().pod("a", **together).step() == ["a"]
    assert draining().pod("a", **together).pod("b", chips=[1], **together).step() == []


@pytest.mark.parametrize(
    ("free", "evicted"),
    [(0, ["a", "b"]), (1, []), (2, ["a", "b"])],
    ids=["full", "room for one", "room for both"],
)
def test_a_group_that_stays_together_needs_room_wherever_its_first_pod_may_go(free, evicted):
    together = {"of": "w", "labels": CHAT, "affinity": beside(term(ZONE, "chat"))}
    world = draining("abc").add(acjob("w", moved("grace"))).pod("x", "n3", range(8 - free), None)
    assert world.pod("a", **together).pod("b", chips=[1], **together).step() == evicted


@pytest.mark.parametrize(
    ("zones", "evicted"), [("abb", []), ("abc", ["a", "b"])], ids=["one zone", "two zones"]
)
def test_a_group_whose_pods_avoid_each_others_zone_needs_a_zone_for_each(zones, evicted):
    separate = {"of": "w", "labels": CHAT, "affinity": apart(term(ZONE, "chat"))}
    world = draining(zones).add(acjob("w", moved("grace")))
    assert world.pod("a", **separate).pod("b", "n2", **separate).step() == evicted


@pytest.mark.parametrize(
    ("policy", "evicted"), [("Honor", ["a", "b", "c"]), ("Ignore", [])], ids=["two zones", "three zones"]
)
def test_a_group_with_a_spread_constraint(policy, evicted):
    constraints = [spread(ZONE, "chat", nodeTaintsPolicy=policy)]
    world = draining("abc").add(acjob("w", moved("grace"), replicas=3))
    for name, node in zip("abc", world.nodes, strict=True):
        world.pod(name, node, of="w", labels=CHAT, topologySpreadConstraints=constraints)
    assert world.step() == evicted


def test_a_pending_pod_that_a_spread_constraint_counts_may_take_the_last_allowed_zone():
    def world(zones):
        constraints = [spread(ZONE, "chat")]
        return draining(zones).pod("a", labels=CHAT, topologySpreadConstraints=constraints)

    assert world("abc").pod("queued", "", of=None, labels=CHAT).step() == ["a"]
    assert f"topology spread by {ZONE} would allow" in outcome(
        world("ab").pod("queued", "", of=None, labels=CHAT)
    )


@pytest.mark.parametrize(
    ("own", "theirs", "evicted"),
    [
        pytest.param({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, ["a"], id="other address"),
        pytest.param({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.1"}, [], id="same address"),
        pytest.param({"hostIP": "10.0.0.1"}, {"hostIP": "0.0.0.0"}, [], id="they have all addresses"),
        pytest.param({}, {"hostIP": "10.0.0.2"}, [], id="it needs all addresses"),
        pytest.param({"protocol": "UDP"}, {}, ["a"], id="other protocol"),
    ],
)
def test_host_ports_conflict_by_address_and_protocol(own, theirs, evicted):
    def listening(fields):
        return [{"resources": {"requests": {CHIP: "1"}}, **ports(80, **fields)}]

    world = (
        draining().pod("a", containers=listening(own)).pod("x", "n2", of=None, containers=listening(theirs))
    )
    assert world.step() == evicted
    assert evicted or "because of the use of host port 80/TCP" in world.move().reason


@pytest.mark.parametrize(
    ("nodes", "mode", "expected"),
    [
        pytest.param(["n1"], "ReadWriteOnce", "a volume's node affinity", id="one node"),
        pytest.param(["n1", "n2"], "ReadWriteOnce", "only one node can mount", id="two nodes"),
        pytest.param(["n1", "n2"], "ReadWriteOncePod", "only one pod can mount", id="one pod"),
    ],
)
def test_a_volume_that_another_pod_uses_too(nodes, mode, expected):
    world = draining().pod("a", **mounting("m")).pod("x", chips=[], of=None, **mounting("m"))
    world.limits = Limits(volumes={("ns", "m"): Volume.of(volume("m", HOSTNAME, *nodes, mode=mode))})
    assert expected in outcome(world)


@pytest.mark.parametrize(
    "added",
    [
        mounting("new"),
        {"topologySpreadConstraints": [spread(ZONE, "chat")]},
        {"schedulingGates": [{"name": "a"}]},
    ],
    ids=["volume", "spread", "gate"],
)
def test_a_stateful_sets_new_template_may_add_a_constraint(added):
    body = replicated("StatefulSet", "chat", moved("grace"), template=pod_template(**added))
    world = draining().add(body, status={"currentRevision": "old", "updateRevision": "new"})
    assert "changed pod template" in outcome(world.pod("a"))


def test_equal_pods_in_different_zones_get_their_own_answers():
    world = draining("abab")
    world.pool = {"maintenance": ["n1", "n2"]}
    spreading = {"labels": CHAT, "topologySpreadConstraints": [spread(ZONE, "chat")]}
    world.pod("a", **spreading).pod("b", "n2", **spreading).pod("x", "n3", range(8), None)
    assert world.step() == ["b"]


def test_a_move_does_not_rely_on_an_eviction_that_may_still_be_refused():
    world = draining("abac").add(replicated("Deployment", "other", moved("grace")))
    world.pool = {"maintenance": ["n1", "n2"]}
    world.pod("a", labels=CHAT, nodeSelector={ZONE: "c"})
    world.pod("b", "n2", of="other", nodeSelector={ZONE: "a"}, affinity=apart(term(ZONE, "chat")))
    assert world.step() == ["a"]
    assert world.replace("a", "a2", "n4", labels=CHAT).step() == ["b"]


def test_pods_that_do_not_need_each_others_place_move_together():
    world = draining("abcd").add(replicated("Deployment", "other", moved("grace")))
    world.pool = {"maintenance": ["n1", "n2"]}
    world.pod("a", labels=CHAT).pod("b", "n2", of="other", affinity=apart(term(ZONE, "chat")))
    assert len(world.decide().evict) == 2


RESERVED = {"key": "reserved", "effect": "NoSchedule"}
UPDATING = {"status": {"currentRevision": "old", "updateRevision": "new"}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({"tolerations": [RESERVED]}, "", id="still tolerated"),
        pytest.param({}, "a cordon or a taint on 1 node", id="no longer tolerated"),
        pytest.param(
            {"tolerations": [RESERVED], "schedulerName": "x"}, "changed pod template", id="scheduler"
        ),
    ],
)
def test_a_stateful_sets_new_template_may_drop_a_toleration_or_change_the_scheduler(spec, expected):
    body = replicated("StatefulSet", "chat", moved("grace"), template=pod_template(**spec))
    world = draining().add(body, **UPDATING).pod("a", tolerations=[RESERVED]).change("n2", taints=(RESERVED,))
    assert world.step() == ([] if expected else ["a"])
    assert expected in world.move().reason


@pytest.mark.parametrize(("chips", "evicted"), [(1, ["a"]), (8, [])], ids=["the same chips", "more chips"])
def test_a_replica_set_replaces_a_pod_from_its_edited_template(chips, evicted):
    body = replicated("ReplicaSet", "chat", moved("grace") | {"generation": 2}, template=pod_template(chips))
    assert draining().add(body).pod("a").pod("x", "n2", range(7), of=None).step() == evicted


@pytest.mark.parametrize(
    ("policy", "unready", "evicted"),
    [
        ("OrderedReady", "chat-9", []),
        ("OrderedReady", "chat-11", ["chat-10"]),
        ("Parallel", "chat-9", ["chat-10"]),
    ],
)
def test_an_ordered_stateful_set_creates_no_replacement_behind_an_unready_pod(policy, unready, evicted):
    body = replicated("StatefulSet", "chat", moved("grace"))
    body["spec"]["podManagementPolicy"] = policy
    world = draining().add(body).pod("chat-10").pod(unready, "n2").change(unready, ready=False)
    assert world.step() == evicted
    if not evicted:
        assert "until Pod ns/chat-9 is Ready" in world.move("chat-10").reason
        assert world.change(unready, ready=True).step() == ["chat-10"]


def cpu(cores, **fields):
    return {"resources": {"requests": {"cpu": str(cores)}}, **fields}


@pytest.mark.parametrize(
    ("spec", "evicted"),
    [
        pytest.param(cpu(5), [], id="for the whole pod"),
        pytest.param(cpu(4), ["a"], id="less for the whole pod"),
        pytest.param({"initContainers": [cpu(2, restartPolicy="Always"), cpu(3)]}, [], id="after a sidecar"),
        pytest.param({"initContainers": [cpu(3), cpu(2, restartPolicy="Always")]}, ["a"], id="before it"),
    ],
)
def test_requests_are_added_up_as_the_scheduler_does(spec, evicted):
    requests = requests_of({"containers": [{"resources": {"requests": {CHIP: "1"}}}], **spec})
    world = draining().pod("a").change("a", requests=requests)
    world.change("n2", allocatable={**world.nodes["n2"].allocatable, **amounts({"cpu": "4"})})
    assert world.step() == evicted


def test_a_decision_compares_a_pod_only_with_pods_that_its_selectors_might_match(monkeypatch):
    def comparisons(nodes):
        world = draining("ab" * (nodes // 2))
        for index, node in enumerate(world.nodes):
            app = f"app-{index}"
            constraints = {
                "affinity": apart(term(ZONE, app)),
                "topologySpreadConstraints": [spread(ZONE, app)],
            }
            world.pod(app, node, labels={"app": app}, **constraints)
        counted = Mock(wraps=matches_selector)
        monkeypatch.setattr("reconciler.scheduling.pod_selectors.matches_selector", counted)
        assert len(world.decide().evict) == 1
        return counted.call_count

    assert comparisons(40) == comparisons(4) > 0


def test_a_move_does_not_rely_on_chips_that_an_earlier_eviction_has_yet_to_free():
    world = draining("abc").add(acjob("w", moved("grace")))
    to_zone_c = {"of": "w", "nodeSelector": {ZONE: "c"}}
    world.pod("a", **to_zone_c).pod("b", "n2", **to_zone_c).pod("x", "n2", range(1, 8), None)
    assert world.pod("c", chips=[1], nodeSelector={ZONE: "b"}).step() == ["a", "b"]
    assert world.replace("a", "a2", "n3", **to_zone_c).replace("b", "b2", "n3", [1], **to_zone_c).step() == [
        "c"
    ]
