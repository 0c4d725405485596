"""Simulates how the plugin `deviceshare` of upstream Volcano chooses chips on a node with HAMi's plugin."""

from collections.abc import Sequence

from reconciler.core.objects import Json
from reconciler.sandbox.simulated.hami import annotations, sharing
from reconciler.sandbox.simulated.hami.models import model_of


def choose_chips(node: Json, word: str, pod: Json, others: Sequence[Json]) -> dict[str, str] | None:
    """Return the annotations that assign chips to a pod, or None if it does not fit beside `others`.

    The fullest chips come first, as with the policy `binpack`. Like the real plugin, this looks at neither
    the health of a chip nor the handshake, and gives nothing to init containers.
    """
    if not sharing.can_slice_for(node, pod):
        return None
    model, is_soft = model_of(word), annotations.is_soft_sliced(pod)
    usage = sharing.usage_of(others, word)
    chips = sorted(annotations.registered_chips(node, word), key=lambda chip: -usage[chip["id"]]["memory"])
    assigned = []
    for container in pod["spec"]["containers"]:
        request = sharing.request_of(container, word)
        if not request.chips:
            continue
        memory = request.memory if is_soft else model.rounded(request.memory)
        if memory is None or (request.chips > 1 and memory != model.memory and not is_soft):
            return None
        shares = sharing.take(request._replace(memory=memory), chips, usage)
        if shares is None:
            return None
        assigned.append(shares)
        # Two containers of one pod never share a chip.
        chips = [chip for chip in chips if all(share.chip_id != chip["id"] for share in shares)]
    name = node["metadata"]["name"]
    return annotations.assignment(name, word, assigned, names_templates=not is_soft, names_sizes=is_soft)
