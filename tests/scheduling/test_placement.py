"""Checks the placement model's answers against a search of everything that a scheduler could do."""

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
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.topology import Surroundings
from tests.support.objects import CHIP

# For each topology, the sizes of pod, and which chips one may get. Written from the scheduler's description.
TOPOLOGIES = {
    "module-910b-8": ((1, 2, 3, 4, 8), lambda chips: True),
    "module": ((1, 2, 4, 8), lambda chips: len(chips) == 8 or len({chip // 4 for chip in chips}) == 1),
    "module-a3-16": ((1, 2, 4, 6), lambda chips: len(chips) == 1 or all(chip ^ 1 in chips for chip in chips)),
}


def draw(pick, topology):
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
            pick.choice([*TOPOLOGIES[topology][0], 0]),
            pick.choice(["a", "b", "", ""]),
            pick.choice([0, 1, 2]),
            pick.random() < 0.1,
        )
        for _ in range(pick.randint(1, 3))
    ]
    return nodes, Counter({shape: pick.randint(1, 2) for shape in pods})


def outcomes(nodes, pods, topology):
    """Whether all pods with chips are placed, over every order, node and choice of chips."""
    kinds = list(pods)

    def choices(free, size):
        groups = (
            set(group)
            for group in itertools.combinations(sorted(free), size)
            if not size or TOPOLOGIES[topology][1](group)
        )
        alike = {
            "module": lambda left: sum(chip < 4 for chip in left),
            "module-a3-16": lambda left: sum(chip ^ 1 in left for chip in left),
        }
        return {alike.get(topology, len)(free - group): free - group for group in groups}.values()

    @cache
    def search(state, waiting):
        found = set()
        for kind, (size, zone, cpu, alone) in enumerate(kinds):
            for index, (free, cores, residents) in enumerate(state if waiting[kind] else ()):
                if zone in ("", nodes[index][0]) and cores >= cpu and not (alone and kind in residents):
                    for left in choices(free, size):
                        after = (
                            *state[:index],
                            (left, cores - cpu, residents | ({kind} if alone else set())),
                            *state[index + 1 :],
                        )
                        found |= search(after, (*waiting[:kind], waiting[kind] - 1, *waiting[kind + 1 :]))
        return found or {not any(number for number, kind in zip(waiting, kinds, strict=True) if kind[0])}

    return search(tuple((free, cores, frozenset()) for _, free, cores in nodes), tuple(pods.values()))


def answer(nodes, pods, topology):
    capacities, demands = [], []
    by_app = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": ""}}}
    selectors = PodSelectors([Pod("ns", "", "", "", None, spread_constraints=(by_app,))])
    for index, (zone, free, cores) in enumerate(nodes):
        node = Node(
            f"n{index}",
            {CHIP: 8},
            {CHIP: len(free), "cpu": cores, "pods": 110},
            labels={"zone": zone, "accelerator-type": topology},
        )
        chips = frozenset(f"Ascend910-{chip}" for chip in free)
        capacities.append(
            NodeCapacity(
                node, "", (), chips, chips, is_reliable=True, is_monitored=True, whole_chip_resource=CHIP
            )
        )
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
            node_selector={"accelerator-type": topology} | ({"zone": zone} if zone else {}),
            affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
            if alone
            else {},
        )
        demands.append(
            Demand(
                PodRequirements.of(pod, selectors, is_gang=False),
                number,
                Key("", "A", "ns", str(index)),
                must_fit=size > 0,
            )
        )
    return Placement(capacities, demands, Surroundings()).answer()


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_yes_holds_whatever_the_scheduler_does_and_no_whatever_it_could(topology):
    pick, seen = random.Random(topology), Counter()
    for _ in range(700):
        nodes, pods = draw(pick, topology)
        said, possible = answer(nodes, pods, topology), outcomes(nodes, pods, topology)
        assert said == "maybe" or possible == {said == "yes"}, (nodes, pods)
        seen[said, len(possible) == 1] += 1
    # Where the outcome is certain, it mostly says so.
    assert min(seen["yes", True], seen["no", True]) > 2 * seen["maybe", True] > 0


def test_an_arrangement_that_exists_is_not_enough():
    nodes = [("a", frozenset(range(8)), 64)] * 2
    assert answer(nodes, Counter({(4, "", 0, False): 2, (8, "", 0, False): 1}), "module-910b-8") == "maybe"
    assert answer(nodes, Counter({(4, "", 0, False): 4}), "module-910b-8") == "yes"
