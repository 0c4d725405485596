"""Adapts a manifest that `kubectl apply` accepts, so that server-side apply gives the same result."""

from typing import Any

from reconciler.core.objects import Json, items_of, texts_in

# Server-side apply rejects two items with the same key in these lists, but `kubectl apply` accepts them.
_KEYS_OF_LISTS = {
    "env": ("name",),
    "imagePullSecrets": ("name",),
    "ports": ("containerPort", "protocol", "name", "hostPort", "hostIP"),
}


def normalize(body: Json, synced_live: Json | None = None) -> Json:
    """Return the manifest without its null fields, and without repeated items that have no effect.

    `synced_live` is the live object, if the reconciler has applied it before. A null that an earlier release
    stored in that object is kept, because removing it could restart pods.
    """
    return dict(_normalize(body, synced_live))


def _normalize(value: Any, live: Any) -> Any:
    if isinstance(value, list):
        live_items = live if isinstance(live, list) and len(live) == len(value) else [None] * len(value)
        return [_normalize(item, live_item) for item, live_item in zip(value, live_items, strict=True)]
    if not isinstance(value, dict):
        return value
    live_fields = live if isinstance(live, dict) else {}
    result = {}
    for name, field in value.items():
        if isinstance(field, dict | list):
            result[name] = _normalize(field, live_fields.get(name))
            if name in _KEYS_OF_LISTS and ("image" in value or "containers" in value):
                result[name] = _without_repeats(result[name], _KEYS_OF_LISTS[name])
            elif name == "hostAliases" and "containers" in value:
                result[name] = _with_one_alias_per_ip(result[name])
        elif field is not None or (name in live_fields and live_fields[name] in (None, "")):
            result[name] = field
    return result


def _with_one_alias_per_ip(aliases: Any) -> Any:
    """Return a pod's `hostAliases` with the host names of each address merged into one item."""
    items = [item for _, item in items_of(aliases)]
    addresses = dict.fromkeys(str(item.get("ip")) for item in items)
    if len(addresses) == len(items) or not all(isinstance(item.get("hostnames"), list) for item in items):
        return aliases
    return [
        {
            "ip": ip,
            "hostnames": [name for item in items if item.get("ip") == ip for name in item["hostnames"]],
        }
        for ip in addresses
    ]


def _without_repeats(items: Any, key_names: tuple[str, ...]) -> Any:
    """Return the list with only the last item for each key, which is the item that takes effect."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return items
    keys = [str([item.get(name) for name in key_names]) for item in items]
    last_index = {key: index for index, key in enumerate(keys)}

    def has_effect(index: int) -> bool:
        # A variable's earlier value can be a part of a later value, as in PATH=$(PATH):/opt/bin.
        last = last_index[keys[index]]
        reference = f"$({items[index].get('name')})"
        return index == last or any(reference in text for text in texts_in(items[index + 1 : last + 1]))

    return [item for index, item in enumerate(items) if has_effect(index)]
