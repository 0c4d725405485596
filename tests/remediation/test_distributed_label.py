"""The replicas of a distributed NPUJob move together on every stack, without MindCluster's label."""

import pytest

from tests.support import objects
from tests.support.stacks import hami_world


@pytest.mark.parametrize(
    ("labels", "evicted"), [({}, ["a"]), ({"npu-reconciler.dev/distributed": "true"}, ["a", "b"])]
)
def test_the_label_makes_one_eviction_group(labels, evicted):
    world = hami_world()
    world.add(objects.replicated("Deployment", "chat", objects.moved("grace") | {"labels": labels}))
    world.hami_pod("a", "A")
    world.hami_pod("b", "I", node="n2")
    world.hami(unhealthy="A")
    for _ in range(6):
        world.step(10)
    assert sorted(world.removed) == evicted
