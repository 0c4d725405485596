"""NodePools for a cluster's nodes."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from reconciler.api.kinds import CPU
from reconciler.ascend import labels as vendor
from reconciler.ascend.products import CHIP_TYPES, PRODUCTS
from reconciler.ascend.report_format import MALFORMED
from reconciler.core import well_known
from reconciler.core.objects import Json, annotations_of, dig, labels_of
from reconciler.core.quantities import amounts

# Set by hand, as the vendor's manual says.
_BY_HAND = (
    "host-arch",
    "nodeDEnable",
    vendor.SERVER_USAGE,
    vendor.ACCELERATOR,
    vendor.ACCELERATOR_TYPE,
    *vendor.WORKER,
)
_MOST_CHIPS = 64


def pools_of(nodes: Iterable[Json]) -> list[Json]:
    """Nodes that have neither MindCluster's chips nor its components are in none."""
    alike: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for node in nodes:
        product, chips = _hardware(node)
        labels = labels_of(node)
        spec: Json = {"product": product} | (
            {"management": True} if vendor.MANAGEMENT.items() <= labels.items() else {}
        )
        usual = PRODUCTS[product].node_labels if product != CPU else {}
        extra = {key: labels[key] for key in _BY_HAND if key in labels and labels[key] != usual.get(key)}
        # To add one would start a component on a node that was left out, or name the wrong hardware.
        spec |= {"withoutLabels": lacking} if (lacking := sorted(usual.keys() - labels.keys())) else {}
        if product != CPU or "management" in spec:
            size = chips if product != CPU and PRODUCTS[product].chips_per_node is None else 0
            name = labels.get(well_known.POOL_LABEL) or (
                "management" if product == CPU else product.removeprefix("atlas-")
            )
            alike[json.dumps([name, size, spec | ({"labels": extra} if extra else {})])].append(
                (node["metadata"]["name"], chips)
            )
    pools, names = [], Counter[str]()
    for key, members in sorted(alike.items()):
        name, size, spec = json.loads(key)
        names[name] += 1
        # A server that is one or two short has lost them. Otherwise it is another model.
        most, usual_size = (
            max(chips for _, chips in members),
            PRODUCTS[spec["product"]].chips_per_node if spec["product"] != CPU else 0,
        )
        size = size or (most if usual_size and not 0 <= usual_size - most <= 2 else 0)
        spec = (
            {"product": spec["product"], "nodes": list(_ranges(node for node, _ in members))}
            | ({"chipsPerNode": size} if size else {})
            | spec
        )
        metadata = {"name": name if names[name] == 1 else f"{name}-{names[name]}"}
        pools.append(
            {"apiVersion": well_known.API_VERSION, "kind": "NodePool", "metadata": metadata, "spec": spec}
        )
    return pools


def _hardware(node: Json) -> tuple[str, int]:
    labels, capacity = labels_of(node), amounts(dig(node, "status", "capacity"))
    inventory: list[str] = []
    with suppress(*MALFORMED):
        inventory = list(json.loads(annotations_of(node)[vendor.CHIP_INVENTORY]).keys())
    for chip_type in CHIP_TYPES:
        chips = sum(name.startswith(f"{chip_type}-") for name in inventory) or capacity.get(
            vendor.RESOURCE_PREFIX + chip_type, 0
        )
        if 0 < chips <= _MOST_CHIPS:
            return _product(chip_type, chips, dict(labels)), chips
    return CPU, 0


def _product(chip_type: str, chips: int, labels: dict[str, str]) -> str:
    """The first of those that the labels cannot tell apart."""
    given, duo = labels.get(vendor.ACCELERATOR_TYPE, ""), vendor.DUO_CARD.items() <= labels.items()

    def likeness(name: str) -> tuple[float, ...]:
        product = PRODUCTS[name]
        return (
            product.accelerator_type == given,
            product.family == "A2" and labels.get(vendor.SERVER_TYPE, "").startswith("Ascend910B"),
            bool(given) and SequenceMatcher(None, product.accelerator_type, given).ratio(),
            product.duo == duo,
            product.node_labels.get(vendor.SERVER_USAGE) == labels.get(vendor.SERVER_USAGE),
            product.chips_per_node in (None, chips),
        )

    return max((name for name, product in PRODUCTS.items() if product.chip_type == chip_type), key=likeness)


def _ranges(names: Iterable[str]) -> Iterator[str]:
    runs: dict[tuple[str, int, str], list[int]] = defaultdict(list)
    for name in sorted(names):
        if match := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            runs[match[1], len(match[2]), match[3]].append(int(match[2]))
        else:
            yield name
    for (prefix, width, suffix), numbers in runs.items():
        spans = []
        for _, run in itertools.groupby(enumerate(numbers), lambda each: each[1] - each[0]):
            first, *others = (f"{number:0{width}}" for _, number in run)
            spans.append("-".join([first, *others[-1:]]))
        yield prefix + (spans[0] if len(numbers) == 1 else f"[{','.join(spans)}]") + suffix
