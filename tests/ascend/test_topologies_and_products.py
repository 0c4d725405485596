"""Chip groups of the Atlas 350, and the labels and reset groups of the products that came with v26."""

from itertools import combinations

import pytest

from reconciler.ascend import hot_reset
from reconciler.ascend.products import PRODUCTS
from reconciler.ascend.topology import ChipGrouping


def slots(grouping, free):
    return sum(size // grouping.chips for size in grouping.groups(free))


@pytest.mark.parametrize(
    ("topology", "chips", "taken", "expected"),
    [
        pytest.param("chip4-node16", 3, [0, 1, 4, 5, 8], 2, id="up to 4 chips are in one mesh"),
        pytest.param("chip4-node16", 8, [0, 4], 1, id="8 chips are two whole meshes"),
        pytest.param("chip4-node16", 8, [0, 4, 8], 0, id="one whole mesh is too few"),
        pytest.param("chip4-node16", 6, [0, 4, 8, 12], 2, id="6 chips are anywhere"),
        pytest.param("chip1-node16", 8, [0, 4, 8, 12], 1, id="no meshes"),
        pytest.param("module-a3-8-super-pod", 2, [0, 2, 4, *range(8, 16)], 1, id="whole cards"),
    ],
)
def test_the_pods_that_fit_on_free_chips(topology, chips, taken, expected):
    assert slots(ChipGrouping(topology, chips), set(range(16)) - set(taken)) == expected


@pytest.mark.parametrize("chips", [2, 3, 4, 6, 8, 12])
@pytest.mark.parametrize("other_chips", [1, 2, 3, 4, 5])
def test_no_pod_takes_more_room_from_a_mesh_than_is_assumed(chips, other_chips):
    grouping, other = ChipGrouping("chip4-node16", chips), ChipGrouping("chip4-node16", other_chips)
    free = set(range(16))
    choices = (set(taken) for taken in combinations(free, other_chips) if slots(other, taken))
    worst = max(slots(grouping, free) - slots(grouping, free - taken) for taken in choices)
    assert worst <= grouping.max_slots_lost_to(other)


@pytest.mark.parametrize(
    ("name", "chip_type", "accelerator_type", "ring_controller", "reset_together"),
    [
        ("atlas-300i-a2", "Ascend910", "card-910b-infer", "ascend-910b", 1),
        ("atlas-9000-a3", "Ascend910", "module-a3-8-super-pod", "ascend-910b", 4),
        ("atlas-350-4p-16", "npu", "350-Atlas-4p-16", "ascend-npu", 1),
        ("atlas-850", "npu", "850-Atlas-8p-8", "ascend-npu", 1),
        ("atlas-950", "npu", "950-SuperPod-Atlas-8", "ascend-npu", 1),
    ],
)
def test_a_products_names(name, chip_type, accelerator_type, ring_controller, reset_together):
    product = PRODUCTS[name]
    labels = product.node_labels
    assert (product.resource, product.ring_controller) == (f"huawei.com/{chip_type}", ring_controller)
    assert (labels["accelerator"], labels["accelerator-type"]) == (f"huawei-{chip_type}", accelerator_type)
    assert hot_reset.group_size(f"{chip_type}-0", labels) == reset_together
