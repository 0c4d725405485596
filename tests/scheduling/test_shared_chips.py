"""Checks the answers about HAMi's shared chips against a search of everything that a scheduler could do."""

import itertools
import random
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.topology import Surroundings
from tests.support.stacks import MEMORY, WORD, hami_world

PAIRED = "Ascend910C"


def sample(chips=1, memory=0, cores=0, word=WORD, annotations=None, init_limits=None):
    amounts = {"": chips, "-memory": memory, "-core": cores}
    limits = {f"huawei.com/{word}{suffix}": str(amount) for suffix, amount in amounts.items() if amount}
    metadata = {
        "namespace": "ns",
        "name": "p",
        "uid": "p",
        "creationTimestamp": "",
        "annotations": annotations,
    }
    spec = {"containers": [{"resources": {"limits": limits}}]}
    spec["initContainers"] = [{"resources": {"limits": init_limits}}] if init_limits else []
    return Pod.of({"metadata": metadata, "spec": spec})


def answer(world, pods, **reports):
    cluster = replace(world.cluster, reports=world.cluster.reports | reports)
    nodes = [NodeCapacity.of(cluster, name, world.health(name), ()) for name in cluster.nodes]
    selectors = PodSelectors([], None)
    demands = [
        Demand(PodRequirements.of(pod, selectors, is_gang=False), number, Key("", "Pod", "ns", "p"))
        for pod, number in pods
    ]
    return Placement(nodes, demands, Surroundings()).answer()


@pytest.mark.parametrize(
    ("pod", "most"),
    [
        (sample(), 3),
        (sample(2), 1),
        (sample(memory=2000), 15),  # rounded up to a quarter of a chip
        (sample(memory=20000), 7),
        (sample(memory=40000), 3),  # larger than every template
        (sample(memory=20000, annotations={"huawei.com/vnpu-mode": "hami-core"}), 11),
    ],
)
def test_how_many_pods_fit_on_four_chips_of_which_a_quarter_of_one_is_used(pod, most):
    world = hami_world().hami(uuids="AB").hami("n2", uuids="IJ").hami_pod("a", memory=16384)
    assert (answer(world, [(pod, most)]), answer(world, [(pod, most + 1)])) == ("yes", "no")


def test_without_the_templates_only_whole_chips_are_certain():
    world = hami_world().hami(uuids="A").hami("n2", uuids="I")
    answers = [answer(world, [(sample(memory=20000), number)], HAMi={}) for number in (2, 3, 6, 7)]
    assert answers == ["yes", "maybe", "maybe", "no"]


def test_a_pod_that_names_chips_is_uncertain():
    assert answer(hami_world(), [(sample(annotations={f"hami.io/use-{WORD}-uuid": "A"}), 1)]) == "maybe"


def outcomes(nodes, pods, in_pairs):
    """Whether all pods are placed, over every order and choice. A chip is its slots, memory and cores."""
    kinds = list(pods)

    @cache
    def search(state, waiting):
        found = set()
        for kind, (size, memory, cores) in enumerate(kinds):
            memory = memory or MEMORY
            for index, chips in enumerate(state if waiting[kind] else ()):
                usable = [
                    n
                    for n, left in enumerate(chips)
                    if left[0] and left[1] >= memory and left[2] >= (cores or 1)
                ]
                usable = [n for n in usable if cores < 100 or chips[n][0] == 4]
                for chosen in itertools.combinations(usable, size):
                    if in_pairs and size > 1 and any(n ^ 1 not in chosen for n in chosen):
                        continue
                    after = tuple(
                        (left[0] - 1, left[1] - memory, left[2] - cores) if n in chosen else left
                        for n, left in enumerate(chips)
                    )
                    fewer = (*waiting[:kind], waiting[kind] - 1, *waiting[kind + 1 :])
                    found |= search((*state[:index], after, *state[index + 1 :]), fewer)
        return found or {not any(waiting)}

    return search(tuple(nodes), tuple(pods.values()))


@pytest.mark.parametrize("word", [WORD, PAIRED])
def test_yes_and_no_are_never_wrong(word):
    pick, answers = random.Random(word), Counter()
    for _ in range(300):
        world, nodes = hami_world(), []
        for name, uuids in ("n1", "ABCD"[: pick.randint(1, 4)]), ("n2", "IJ"[: pick.randint(1, 2)]):
            world.hami(name, uuids=uuids, word=word, cores=100)
            used = {uuid: pick.choice([0, 0, 16384, 40000, MEMORY]) for uuid in uuids}
            for uuid in filter(used.get, used):
                world.hami_pod(uuid, uuid, name, used[uuid], word)
            nodes.append(tuple((3 if memory else 4, MEMORY - memory, 100) for memory in used.values()))
        shapes = [
            (1, 0, 0),
            (2, 0, 0),
            (1, 5000, 0),
            (1, 20000, 0),
            (1, 30000, 50),
            (1, 5000, 50),
            (1, 5000, 100),
            (2, 20000, 0),
        ]
        pods = {shape: pick.randint(1, 3) for shape in pick.sample(shapes, pick.randint(1, 2))}
        soft = {"huawei.com/vnpu-mode": "hami-core"}
        admitted = {shape: replace(sample(*shape, word, soft), created="1") for shape in pods}
        given = answer(world, [(admitted[shape], number) for shape, number in pods.items()])
        answers[given] += 1
        if given != "maybe":
            assert outcomes(nodes, pods, word == PAIRED) == {given == "yes"}, (nodes, pods)
    assert min(answers["yes"], answers["no"]) > answers["maybe"] / 2


@pytest.mark.parametrize(("init_memory", "expected"), [(0, "maybe"), (32768, "maybe"), (16384, "yes")])
def test_an_init_container_may_need_more_of_a_chip_than_is_left(init_memory, expected):
    world = hami_world().hami(uuids="A").hami("n2", uuids="I")
    world.hami_pod("a", memory=49152).hami_pod("b", "I", "n2", memory=49152)
    memory = {f"huawei.com/{WORD}-memory": str(init_memory)} if init_memory else {}
    pod = sample(memory=16384, init_limits={f"huawei.com/{WORD}": "1", **memory})
    assert answer(world, [(pod, 1)]) == expected


@pytest.mark.parametrize(("value", "expected"), [("true", "yes"), ("", "maybe"), ("false", "no")])
def test_soft_slicing_needs_a_node_that_offers_it(value, expected):
    annotations = {"hami-vnpu-core": value}
    world = hami_world().hami(annotations=annotations).hami("n2", annotations=annotations)
    assert (
        answer(world, [(sample(memory=100, annotations={"huawei.com/vnpu-mode": "hami-core"}), 1)])
        == expected
    )


def test_without_the_configuration_the_unit_of_a_soft_share_is_unknown():
    world = hami_world().hami(uuids="A").hami("n2", uuids="I")
    pod = sample(memory=40, annotations={"huawei.com/vnpu-mode": "hami-core"})
    assert [answer(world, [(pod, number)], HAMi={}) for number in (2, 3)] == ["yes", "maybe"]


def test_a_request_for_one_paired_chip_may_take_two():
    world = hami_world().hami(uuids="ABCD", word=PAIRED).hami("n2", uuids="IJ", word=PAIRED)
    answers = [answer(world, [(sample(word=PAIRED), number)]) for number in (3, 4, 7)]
    assert answers == ["yes", "maybe", "no"]


def test_a_request_for_more_memory_than_a_chip_has_is_not_certain_to_fit():
    assert answer(hami_world(), [(sample(memory=MEMORY + 1), 1)]) == "maybe"
    assert answer(hami_world(), [(sample(memory=MEMORY * 2), 1)]) == "no"


def test_a_share_counts_the_same_in_a_pool_before_and_after_it_is_placed():
    world = hami_world().hami_pod("a", memory=16384)
    shared = NodeCapacity.of(world.cluster, "n1", world.health(), ()).shared_chips
    pods = (sample(memory=2000), *world.cluster.pods, sample())
    assert [shared.part_of_chip(pod) for pod in pods] == [0.25, 0.25, 1]
