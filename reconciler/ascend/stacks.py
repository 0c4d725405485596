"""The software stacks that offer Ascend chips to Kubernetes. Each has a device plugin of its own."""

from typing import Literal

from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.products import PRODUCTS

Stack = Literal["MindCluster", "HAMi", "HuaweiCloud"]

HAMI_SCHEDULER = "hami-scheduler"
_MINDCLUSTER_TYPES = {"npu", *(product.chip_type for product in PRODUCTS.values())}


def stack_of(resource: str) -> Stack:
    """Return the stack that offers an NPU resource, judged by the name alone.

    MindCluster and HAMi both offer `huawei.com/Ascend310P`. For that name the result is MindCluster.
    """
    name = resource.removeprefix(RESOURCE_PREFIX)
    if name.startswith("ascend-"):
        return "HuaweiCloud"
    return "MindCluster" if name.partition("-")[0] in _MINDCLUSTER_TYPES else "HAMi"
