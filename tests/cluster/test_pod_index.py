"""The index of pods, as it follows changes."""

import random

from reconciler.cluster.pod_index import PodIndex
from tests.support.objects import replicated
from tests.support.world import World


def test_an_index_that_was_updated_equals_a_new_one_and_earlier_indexes_do_not_change():
    def content(index):
        groups = (index.by_node, index.by_owner)
        return index.by_uid, *(
            {key: sorted(pod.uid for pod in pods) for key, pods in group.items()} for group in groups
        )

    pick, world, index = random.Random(1), World(3).add(replicated("Deployment", "other")), PodIndex()
    for _ in range(200):
        before, earlier, name = dict(world.pods), index, f"p{pick.randrange(8)}"
        if pick.random() < 0.3:
            world.pods.pop(name, None)
        else:
            world.pod(name, f"n{pick.randint(1, 3)}", of=pick.choice(["chat", "other", None]))
        index = index.with_changes(*([pods[name]] if name in pods else [] for pods in (before, world.pods)))
        assert content(index) == content(PodIndex().with_changes((), world.pods.values()))
        assert content(earlier) == content(PodIndex().with_changes((), before.values()))
