"""Finds the requests for chips in a Kubernetes object.

The object can come straight from git, so its fields might be malformed.
"""

from typing import Any

from reconciler.ascend.chips import is_npu_resource
from reconciler.core import objects
from reconciler.core.objects import Json, Key, dig, text_of, texts_in

# These kinds name chips only to set limits on them.
_LIMITING_KINDS = (("", "ResourceQuota"), ("", "LimitRange"), objects.QUEUE, objects.CRD)


def npus_of(container: Json) -> dict[str, int]:
    """Return how many of each NPU resource a container requests."""
    requested = {
        **text_of(dig(container, "resources", "requests")),
        **text_of(dig(container, "resources", "limits")),
    }
    return {
        resource: int(amount)
        for resource, amount in requested.items()
        if is_npu_resource(resource) and amount.isascii() and amount.isdecimal() and len(amount) < 20
    }


def requests_chips(body: Json) -> bool:
    """Return whether an object of any kind requests chips.

    The object requests chips if any part of its spec maps the name of an NPU resource to an amount.
    """
    return Key.of(body).group_kind not in _LIMITING_KINDS and _has_chip_amount(body.get("spec"))


def template_requests_chips(template: Any) -> bool:
    """Return whether the pods of a pod template request chips."""
    return _has_chip_amount(dig(template, "spec"))


def names_npu_resource(body: Json) -> bool:
    """Return whether any string in an object's spec is the name of an NPU resource."""
    is_limit = Key.of(body).group_kind in _LIMITING_KINDS
    return not is_limit and any(map(is_npu_resource, texts_in(body.get("spec"))))


def _has_chip_amount(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_chip_amount, value))
    return isinstance(value, dict) and any(
        (is_npu_resource(key) and not isinstance(item, dict) and item not in (0, "0"))
        or _has_chip_amount(item)
        for key, item in value.items()
        if key != "annotations"
    )
