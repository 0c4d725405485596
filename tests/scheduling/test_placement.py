"""The packing's proofs, against a search of everything that a scheduler could do."""

import itertools
import random
from collections import Counter
from functools import cache

import pytest

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from tests.support.objects import CHIP

# For each rule, the sizes of pod, and which chips one may get. Written from the scheduler's description.
RULES = {
    "module-910b-8": ((1, 2, 3, 4, 8), lambda chips: True),
    "module": ((1, 2, 4, 8), lambda chips: len(chips) == 8 or len({each // 4 for each in chips}) == 1),
    "module-a3-16": ((1, 2, 4, 6), lambda chips: len(chips) == 1 or all(each ^ 1 in chips for each in chips)),
}


def draw(pick, rule):
    nodes = [
        (
            pick.choice("ab"),
            frozenset(pick.sample(range(8), pick.choice([2, 4, 5, 6, 8]))),
            pick.choice([4, 64, 64]),
        )
        for _ in range(pick.randint(1, 3))
    ]
    pods = [
        (
            pick.choice([*RULES[rule][0], 0]),
            pick.choice(["a", "b", "", ""]),
            pick.choice([0, 1, 2]),
            pick.random() < 0.1,
        )
        for _ in range(pick.randint(1, 3))
    ]
    return nodes, Counter({each: pick.randint(1, 2) for each in pods})


def outcomes(nodes, pods, rule):
    """Whether all pods with chips are placed, over every order, node and choice of chips."""
    kinds = list(pods)

    def choices(free, size):
        groups = (
            set(each)
            for each in itertools.combinations(sorted(free), size)
            if not size or RULES[rule][1](each)
        )
        alike = {
            "module": lambda left: sum(each < 4 for each in left),
            "module-a3-16": lambda left: sum(each ^ 1 in left for each in left),
        }
        return {alike.get(rule, len)(free - each): free - each for each in groups}.values()

    @cache
    def search(state, waiting):
        found = set()
        for kind, (size, zone, cpu, alone) in enumerate(kinds):
            for index, (free, cores, tenants) in enumerate(state if waiting[kind] else ()):
                if zone in ("", nodes[index][0]) and cores >= cpu and not (alone and kind in tenants):
                    for left in choices(free, size):
                        after = (
                            *state[:index],
                            (left, cores - cpu, tenants | ({kind} if alone else set())),
                            *state[index + 1 :],
                        )
                        found |= search(after, (*waiting[:kind], waiting[kind] - 1, *waiting[kind + 1 :]))
        return found or {not any(number for number, kind in zip(waiting, kinds, strict=True) if kind[0])}

    return search(tuple((free, cores, frozenset()) for _, free, cores in nodes), tuple(pods.values()))


def answer(nodes, pods, rule):
    places, demands = [], []
    for index, (zone, free, cores) in enumerate(nodes):
        node = Node(
            f"n{index}",
            {CHIP: 8},
            {CHIP: len(free), "cpu": cores, "pods": 110},
            labels={"zone": zone, "accelerator-type": rule},
        )
        chips = frozenset(f"Ascend910-{each}" for each in free)
        places.append(NodeCapacity(node, "", (), chips, chips, sure=True, monitored=True, whole=CHIP))
    for index, ((size, zone, cpu, alone), number) in enumerate(pods.items()):
        labels = {"app": str(index)}
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
        pod = Pod(
            "ns",
            "a",
            "a",
            "",
            None,
            requests=+Counter({CHIP: size, "cpu": cpu, "pods": 1}),
            labels=labels,
            scheduler="volcano",
            node_selector={"accelerator-type": rule} | ({"zone": zone} if zone else {}),
            affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
            if alone
            else {},
        )
        demands.append(
            Demand(
                PodRequirements.of(pod, several=False, selector_keys={"app"}),
                number,
                Key("", "A", "ns", str(index)),
                judged=size > 0,
            )
        )
    return Placement(places, demands).answer()


@pytest.mark.parametrize("rule", RULES)
def test_yes_holds_whatever_the_scheduler_does_and_no_whatever_it_could(rule):
    pick, seen = random.Random(rule), Counter()
    for _ in range(700):
        nodes, pods = draw(pick, rule)
        said, possible = answer(nodes, pods, rule), outcomes(nodes, pods, rule)
        assert said == "maybe" or possible == {said == "yes"}, (nodes, pods)
        seen[said, len(possible) == 1] += 1
    # Where the outcome is certain, it mostly says so.
    assert min(seen["yes", True], seen["no", True]) > 2 * seen["maybe", True] > 0


def test_a_packing_that_exists_is_not_enough():
    nodes = [("a", frozenset(range(8)), 64)] * 2
    assert answer(nodes, Counter({(4, "", 0, False): 2, (8, "", 0, False): 1}), "module-910b-8") == "maybe"
    assert answer(nodes, Counter({(4, "", 0, False): 4}), "module-910b-8") == "yes"
