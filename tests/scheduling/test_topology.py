"""Checks the answers about affinity, spread and host ports against a search of all that a scheduler could do.

The scheduler here is written from Kubernetes' description, and shares no code with the model.
"""

import os
import random
from collections import Counter
from functools import cache
from typing import NamedTuple

import pytest

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.topology import Surroundings
from tests.support.objects import CHIP
from tests.support.scheduling import HOSTNAME, ZONE, apart, beside, ports, spread, term

RACK = "rack"
APPS = "abc"


class Machine(NamedTuple):
    labels: dict
    chips: int
    is_tainted: bool


class Shape(NamedTuple):
    """A pod. Each term is a topology key and the apps that it selects."""

    app: str
    chips: int = 0
    affinity: tuple = ()
    anti_affinity: tuple = ()
    spreads: tuple = ()  # each also has maxSkew, minDomains, and whether it honours taints
    port: tuple = ()  # the address and the protocol


def draw_shape(pick, features, app):
    def terms(feature, *more):
        number = pick.choice([0, 1, 1, 2]) if feature in features else 0
        keys = pick.sample([HOSTNAME, ZONE, RACK], number)
        return tuple(
            (key, pick.choice([app, app, pick.choice(APPS), "ab"]), *map(pick.choice, more)) for key in keys
        )

    port = (pick.choice(["", "10.0.0.1", "10.0.0.2"]), pick.choice(["TCP", "TCP", "UDP"]))
    return Shape(
        app,
        pick.choice([1, 1, 2]),
        terms("affinity"),
        terms("anti-affinity"),
        terms("spread", [1, 1, 2], [1, 1, 1, 3], [False, True]),
        port if "ports" in features else (),
    )


def draw(pick, features):
    machines = []
    for index in range(pick.randint(2, 5)):
        labels = {HOSTNAME: f"n{index}", ZONE: pick.choice("xxyyz"), RACK: pick.choice("12")}
        if pick.random() < 0.1:
            del labels[pick.choice([ZONE, RACK])]
        machines.append(Machine(labels, pick.choice([0, 1, 2, 4, 8, 8]), pick.random() < 0.1))
    residents = [
        (pick.randrange(len(machines)), draw_shape(pick, features, pick.choice(APPS)), pick.random() < 0.2)
        for _ in range(pick.randint(0, 3))
    ]
    # Of several features, each pod has only some. Otherwise hardly any would find a node.
    shapes = [
        draw_shape(pick, pick.sample(features, min(len(features), 2)), app)
        for app in pick.sample(APPS, pick.choice([1, 1, 2, 2, 3]))
    ]
    pods = {shape: pick.randint(1, 5 - len(shapes)) for shape in shapes}
    return machines, [(index, shape._replace(chips=0), may_go) for index, shape, may_go in residents], pods


def has_resources(machines, placed, shape, index):
    here = [other for at, other in placed if at == index]
    if machines[index].is_tainted or shape.chips + sum(other.chips for other in here) > machines[index].chips:
        return False
    for other in here if shape.port else ():
        addresses = {shape.port[0], other.port[0]}
        if shape.port[1] == other.port[1] and (len(addresses) == 1 or "" in addresses):
            return False
    return True


def is_allowed(machines, placed, shape, index):
    def domain(at, key):
        return machines[at].labels.get(key)

    def shares(at, key):
        return domain(index, key) is not None and domain(at, key) == domain(index, key)

    for at, other in placed:
        for owner, selected in ((shape, other), (other, shape)):
            if any(selected.app in apps and shares(at, key) for key, apps in owner.anti_affinity):
                return False
    if shape.affinity:
        keys = [key for key, _ in shape.affinity]
        wanted = set.intersection(*(set(apps) for _, apps in shape.affinity))
        anchors = [at for at, other in placed if other.app in wanted and any(domain(at, key) for key in keys)]
        is_first = not anchors and shape.app in wanted and all(domain(index, key) for key in keys)
        if not is_first and not all(any(shares(at, key) for at in anchors) for key in keys):
            return False
    for key, apps, max_skew, min_domains, honours_taints in shape.spreads:
        counted = [
            at
            for at, machine in enumerate(machines)
            if all(domain(at, other[0]) for other in shape.spreads)
            and not (honours_taints and machine.is_tainted)
        ]
        if index not in counted:
            return False
        counts = Counter({domain(at, key): 0 for at in counted})
        counts.update(domain(at, key) for at, other in placed if at in counted and other.app in apps)
        lowest = min(counts.values()) if len(counts) >= min_domains else 0
        if counts[domain(index, key)] + (shape.app in apps) - lowest > max_skew:
            return False
    return True


def outcomes(machines, residents, pods, subject):
    """Whether all the pods of `subject` get nodes, over every order and choice. Some residents may go."""
    staying = [(at, shape) for at, shape, may_go in residents if not may_go]

    @cache
    def search(arrived, transient):
        placed = [*staying, *transient, *arrived]
        waiting = Counter(pods) - Counter(shape for _, shape in arrived)
        found = set()
        for shape in waiting:
            for index in range(len(machines)):
                if all(check(machines, placed, shape, index) for check in (has_resources, is_allowed)):
                    found |= search(tuple(sorted((*arrived, (index, shape)))), transient)
        found = found or {subject not in waiting}
        for gone in range(len(transient)):
            found |= search(arrived, transient[:gone] + transient[gone + 1 :])
        return found

    return search((), tuple((at, shape) for at, shape, may_go in residents if may_go))


def pod_of(shape, uid):
    spec = {"containers": [{"resources": {"requests": {CHIP: str(shape.chips)} if shape.chips else {}}}]}
    if shape.port:
        spec["containers"][0] |= ports(80, hostIP=shape.port[0], protocol=shape.port[1])
    spec["affinity"] = beside(*(term(key, *apps) for key, apps in shape.affinity)) | apart(
        *(term(key, *apps) for key, apps in shape.anti_affinity)
    )
    spec["topologySpreadConstraints"] = [
        spread(key, *apps, maxSkew=skew, minDomains=least, nodeTaintsPolicy="Honor" if honours else "Ignore")
        for key, apps, skew, least, honours in shape.spreads
    ]
    metadata = {"namespace": "ns", "name": uid, "uid": uid, "creationTimestamp": ""}
    return Pod.of({"metadata": metadata | {"labels": {"app": shape.app}}, "spec": spec})


def answer(machines, residents, pods, subject):
    located = [
        (at, pod_of(shape, str(number)), may_go) for number, (at, shape, may_go) in enumerate(residents)
    ]
    samples = {shape: pod_of(shape, shape.app) for shape in pods}
    selectors = PodSelectors([*samples.values(), *(pod for _, pod, _ in located)])
    nodes = []
    for index, (labels, free, is_tainted) in enumerate(machines):
        taints = ({"key": "reserved", "effect": "NoSchedule"},) if is_tainted else ()
        node = Node(f"n{index}", {CHIP: 8}, {CHIP: free, "pods": 110}, labels=labels, taints=taints)
        chips = frozenset(f"Ascend910-{chip}" for chip in range(free))
        here = tuple(pod for at, pod, _ in located if at == index)
        nodes.append(NodeCapacity(node, "", here, chips, chips, True, True, CHIP))
    demands = {
        shape: Demand(PodRequirements.of(pod, selectors, is_gang=False), pods[shape], Key("", "A", "ns", "a"))
        for shape, pod in samples.items()
    }
    transient = {pod.uid for _, pod, may_go in located if may_go}
    placement = Placement(nodes, list(demands.values()), Surroundings(transient=transient))
    requirements = demands[subject].requirements
    if placement.is_guaranteed(requirements):
        return "yes"
    return "no" if placement.max_pods(requirements) < pods[subject] else "maybe"


@pytest.mark.parametrize(
    "features",
    [["affinity"], ["anti-affinity"], ["spread"], ["ports"], ["affinity", "anti-affinity", "spread"]],
    ids=" and ".join,
)
def test_yes_holds_whatever_the_scheduler_does_and_no_whatever_it_could(features):
    pick, seen = random.Random(str(features)), Counter()
    for _ in range(int(os.environ.get("TOPOLOGY_CASES", 200))):
        machines, residents, pods = draw(pick, features)
        # Within one node, the model counts a pod that may go as one that stays.
        residents = [
            (at, shape, may_go and not shape.port and not has_node_anti_affinity([shape, *pods]))
            for at, shape, may_go in residents
        ]
        subject = next(iter(pods))
        said, possible = (
            answer(machines, residents, pods, subject),
            outcomes(machines, residents, pods, subject),
        )
        assert said == "maybe" or possible == {said == "yes"}, (machines, residents, pods)
        seen[said, len(possible) == 1] += 1
    # Where the outcome is certain, it mostly says so.
    assert min(seen["yes", True], seen["no", True]) > seen["maybe", True]


def has_node_anti_affinity(shapes):
    return any(key == HOSTNAME for shape in shapes for key, _ in shape.anti_affinity)
