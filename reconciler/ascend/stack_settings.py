"""What nodes and pods must have for HAMi or Huawei Cloud to give them chips."""

from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.products import Product
from reconciler.ascend.stacks import Stack

STACK_TITLES: dict[Stack, str] = {"MindCluster": "MindCluster", "HAMi": "HAMi", "HuaweiCloud": "Huawei Cloud"}

HAMI_NODE_LABELS = {"ascend": "on"}  # the DaemonSet of HAMi's device plugin selects this label
HAMI_RUNTIME_CLASS = "ascend"  # it is installed with the plugin
HAMI_MEMORY, HAMI_CORE = "-memory", "-core"  # each follows the name of the chips' resource
HAMI_MODE, HAMI_SOFT_SLICING = RESOURCE_PREFIX + "vnpu-mode", "hami-core"  # an annotation, and its value
CLOUD_RESOURCE = RESOURCE_PREFIX + "ascend-1980"

# The chip names in the configuration that HAMi ships, by product family. A site can choose other names.
_HAMI_CHIPS = {
    "910": ("Ascend910A",),
    "A2": ("Ascend910B2", "Ascend910B3", "Ascend910B4", "Ascend910B4-1"),
    "A3": ("Ascend910C",),
    "310P": ("Ascend310P",),
}
HAMI_RESOURCES = {RESOURCE_PREFIX + name: family for family, names in _HAMI_CHIPS.items() for name in names}


def node_labels_for(product: Product, stack: Stack) -> dict[str, str]:
    """Return the labels that start a stack's components on a node.

    Huawei Cloud labels its nodes itself. MindCluster's labels would start a second device plugin there.
    """
    if stack == "MindCluster":
        return product.node_labels
    return dict(HAMI_NODE_LABELS) if stack == "HAMi" else {}


def hami_resources_of(product: Product) -> list[str]:
    """Return the resources that HAMi can offer for a product, unless the site has renamed them."""
    return [resource for resource, family in HAMI_RESOURCES.items() if family == product.family]
