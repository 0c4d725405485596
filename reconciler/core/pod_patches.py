"""Applies a strategic merge patch to a pod template, as a controller does before it creates pods."""

from typing import Any

# The lists whose items are merged, each with the field that identifies an item. Other lists are replaced.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "topologySpreadConstraints": "topologyKey",
}


def strategic_merge(template: Any, patch: Any) -> Any:
    """Return `template` with `patch` applied. Both can come from git, and so can have any type."""
    if not isinstance(patch, dict):
        return template
    replaces = patch.get("$patch") == "replace" or not isinstance(template, dict)
    merged = {} if replaces else dict(template)
    for name, value in patch.items():
        old = merged.get(name)
        if value is None or name == "$patch":
            merged.pop(name, None)
        elif name in _MERGE_KEYS and _is_list_of_mappings(old) and _is_list_of_mappings(value):
            merged[name] = _merge_items(merged[name], value, _MERGE_KEYS[name])
        else:
            merged[name] = strategic_merge(old, value) if isinstance(value, dict) else value
    return merged


def _is_list_of_mappings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _merge_items(items: list[Any], patches: list[Any], key: str) -> list[Any]:
    by_key = {str(item.get(key)): item for item in items}
    for patch in patches:
        name = str(patch.get(key))
        if patch.get("$patch") == "delete":
            by_key.pop(name, None)
        else:
            by_key[name] = strategic_merge(by_key.get(name), patch)
    return list(by_key.values())
