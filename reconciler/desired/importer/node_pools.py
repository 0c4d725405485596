"""Groups a cluster's nodes into NodePools."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from reconciler.api.node_pool import CPU
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import is_npu_resource
from reconciler.ascend.products import CHIP_TYPES, PRODUCTS
from reconciler.ascend.report_format import PARSE_ERRORS
from reconciler.ascend.stack_settings import node_labels_for
from reconciler.ascend.stacks import Stack, stack_of
from reconciler.cluster.parsing import parse_node
from reconciler.core import well_known
from reconciler.core.objects import Json, annotations_of, dig, labels_of
from reconciler.core.quantities import amounts

# The labels that the vendor's manual tells an administrator to set by hand.
_MANUAL_LABELS = (
    "host-arch",
    "nodeDEnable",
    vendor.SERVER_USAGE,
    vendor.ACCELERATOR,
    vendor.ACCELERATOR_TYPE,
    *vendor.WORKER,
)
_MAX_CHIPS_PER_NODE = 64
_CLOUD_MODEL = "accelerator/huawei-npu"  # a node label, with a value such as ascend-snt9b
# Parts of the names that HAMi and Huawei Cloud have for chips, each with its family. The first match counts.
_FAMILY_MARKS = (
    ("310p|snt3p", "310P"),
    ("310", "310"),
    ("910c|snt9c|snt9b23", "A3"),
    ("910b|snt9b", "A2"),
    ("910a", "910"),
)


class _Hardware(NamedTuple):
    """The chips of one node, and who offers them."""

    product: str = CPU
    chips: int = 0
    stack: Stack = "MindCluster"
    resource: str = ""  # empty for MindCluster

    @property
    def pool_name(self) -> str:
        if self.stack == "MindCluster":
            return "management" if self.product == CPU else self.product.removeprefix("atlas-")
        chip = self.resource.removeprefix(vendor.RESOURCE_PREFIX).lower().removeprefix("ascend")
        prefix = "hami" if self.stack == "HAMi" else "cloud"
        return "-".join([prefix, *re.findall("[a-z0-9]+", chip[:40])])


def group_into_pools(nodes: Iterable[Json]) -> list[Json]:
    """Return one NodePool for each group of nodes that have the same hardware and labels.

    A node that has no Ascend chips and is not a management node is in no pool.
    """
    # The key is the JSON of the pool's name, its number of chips on cards, and its spec.
    groups: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for node in nodes:
        hardware, labels = _detect_hardware(node), labels_of(node)
        product, chips = hardware.product, hardware.chips
        spec = _pool_spec(hardware, labels)
        if product == CPU and "management" not in spec:
            continue
        name = labels.get(well_known.POOL_LABEL) or hardware.pool_name
        has_cards = product != CPU and PRODUCTS[product].chips_per_node is None
        groups[json.dumps([name, chips if has_cards else 0, spec])].append((node["metadata"]["name"], chips))
    pools = []
    name_uses = Counter[str]()
    for key, members in sorted(groups.items()):
        name, chips_on_cards, spec = json.loads(key)
        name_uses[name] += 1
        first_fields = {
            "product": spec["product"],
            "nodes": list(_compress_names(node for node, _ in members)),
        }
        if size := chips_on_cards or _unusual_size(spec["product"], max(chips for _, chips in members)):
            first_fields["chipsPerNode"] = size
        metadata = {"name": name if name_uses[name] == 1 else f"{name}-{name_uses[name]}"}
        pools.append(
            {
                "apiVersion": well_known.API_VERSION,
                "kind": "NodePool",
                "metadata": metadata,
                "spec": first_fields | spec,
            }
        )
    return pools


def nodes_with_uncounted_chips(nodes: Iterable[Json]) -> list[str]:
    """Return the names of the nodes that offer an NPU resource, but whose chips cannot be counted."""
    return sorted(
        node["metadata"]["name"]
        for node in nodes
        if any(
            is_npu_resource(name) and amount
            for name, amount in amounts(dig(node, "status", "capacity")).items()
        )
        and _detect_hardware(node).product == CPU
    )


def _pool_spec(hardware: _Hardware, labels: Mapping[str, str]) -> Json:
    """Return the spec of a NodePool for a node with these `labels`, without the field `nodes`.

    The spec is chosen so that a sync does not change the node's existing labels.
    """
    product, stack = hardware.product, hardware.stack
    spec: Json = {"product": product}
    if hardware.resource:
        spec |= {"resource": hardware.resource, "stack": stack}
    if vendor.MANAGEMENT.items() <= labels.items():
        spec["management"] = True
    usual = node_labels_for(PRODUCTS[product], stack) if product != CPU else {}
    declared = _MANUAL_LABELS if stack == "MindCluster" else tuple(usual)
    # Adding a missing label could start a component on a node that was excluded, or name the wrong hardware.
    if missing := sorted(usual.keys() - labels.keys()):
        spec["withoutLabels"] = missing
    if extra := {key: labels[key] for key in declared if key in labels and labels[key] != usual.get(key)}:
        spec["labels"] = extra
    return spec


def _unusual_size(product: str, chips: int) -> int:
    """Return the value for a NodePool's `chipsPerNode`, or 0 if the product's default is correct.

    `chips` is the number of chips that was found on a node. If `chips` is 1 or 2 below the default, the
    missing chips are assumed to have failed, and the default counts as correct.
    """
    usual = PRODUCTS[product].chips_per_node if product != CPU else None
    return chips if usual and not 0 <= usual - chips <= 2 else 0


def _detect_hardware(node: Json) -> _Hardware:
    """Return a node's product, its number of chips, and its stack."""
    parsed = parse_node(node)
    if parsed.stack != "MindCluster":
        for resource, chips in parsed.whole_chips.items():
            if is_npu_resource(resource):
                return _Hardware(
                    _guess_product(resource, chips, parsed.labels), chips, parsed.stack, resource
                )
        return _Hardware()
    labels, capacity = labels_of(node), amounts(dig(node, "status", "capacity"))
    chip_names: list[str] = []
    with suppress(*PARSE_ERRORS):
        chip_names = list(json.loads(annotations_of(node)[vendor.CHIP_INVENTORY]).keys())
    for chip_type in CHIP_TYPES:
        listed = sum(name.startswith(f"{chip_type}-") for name in chip_names)
        chips = listed or capacity.get(vendor.RESOURCE_PREFIX + chip_type, 0)
        if 0 < chips <= _MAX_CHIPS_PER_NODE:
            return _Hardware(_best_matching_product(chip_type, chips, dict(labels)), chips)
    return _Hardware()


def _guess_product(resource: str, chips: int, labels: Mapping[str, str]) -> str:
    """Return a product for a node of HAMi or Huawei Cloud, which name the chip but not the server."""
    model = labels.get(_CLOUD_MODEL, "") if stack_of(resource) == "HuaweiCloud" else ""
    names = f"{resource} {model}".lower()
    by_size = "A3" if chips > 8 else "A2"
    family = next((family for marks, family in _FAMILY_MARKS if re.search(marks, names)), by_size)
    return max(
        (name for name, product in PRODUCTS.items() if product.family == family),
        key=lambda name: PRODUCTS[name].chips_per_node == chips,
    )


def _best_matching_product(chip_type: str, chips: int, labels: dict[str, str]) -> str:
    """Return the name of the product that best matches a node's chips and labels.

    If several products match equally well, return the first one in `PRODUCTS`.
    """
    accelerator_type = labels.get(vendor.ACCELERATOR_TYPE, "")
    is_duo = vendor.DUO_CARD.items() <= labels.items()

    def similarity(name: str) -> tuple[float, ...]:
        product = PRODUCTS[name]
        return (
            product.accelerator_type == accelerator_type,
            product.family == "A2" and labels.get(vendor.SERVER_TYPE, "").startswith("Ascend910B"),
            bool(accelerator_type)
            and SequenceMatcher(None, product.accelerator_type, accelerator_type).ratio(),
            product.duo == is_duo,
            product.node_labels.get(vendor.SERVER_USAGE) == labels.get(vendor.SERVER_USAGE),
            product.chips_per_node in (None, chips),
        )

    return max((name for name, product in PRODUCTS.items() if product.chip_type == chip_type), key=similarity)


def _compress_names(names: Iterable[str]) -> Iterator[str]:
    """Yield node names with their numbers combined into ranges, such as `npu-[01-04,07]`."""
    numbers_by_pattern: dict[tuple[str, int, str], list[int]] = defaultdict(list)
    for name in sorted(names):
        if match := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            numbers_by_pattern[match[1], len(match[2]), match[3]].append(int(match[2]))
        else:
            yield name
    for (prefix, width, suffix), numbers in numbers_by_pattern.items():
        spans = []
        # Consecutive numbers have the same difference from their index.
        for _, run in itertools.groupby(enumerate(numbers), lambda indexed: indexed[1] - indexed[0]):
            first, *others = (f"{number:0{width}}" for _, number in run)
            spans.append(f"{first}-{others[-1]}" if others else first)
        yield prefix + (spans[0] if len(numbers) == 1 else f"[{','.join(spans)}]") + suffix
