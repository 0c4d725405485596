"""Pod affinity, topology spread, host ports and volumes, in the check before a voluntary move."""

import pytest

from reconciler.cluster.limits import Limits, Volume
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
