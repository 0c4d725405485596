"""Reads and edits Volcano's scheduler configuration, which is YAML text inside a ConfigMap.

The text is edited in place, so that the diff stays small.
"""

import json
import re
from collections.abc import Mapping

import yaml

NAME, KEY = "volcano-scheduler-configmap", "volcano-scheduler.conf"
TAINT_WEIGHT = "tainttoleration.weight"
PLUGIN = re.compile(r"volcano-npu[-_][-\w.]*")


def init_params(text: str) -> dict[str, str] | None:
    """Return the section `init-params` of Volcano's scheduler configuration, or None if it is missing."""
    arguments = _find_init_params(text)
    return {str(key.value): str(value.value) for key, value in arguments.value} if arguments else None


def with_init_params(text: str, values: Mapping[str, str]) -> str:
    """Return Volcano's scheduler configuration `text`, with `values` set in the section `init-params`.

    That section must already exist and must not be empty.
    """
    for name, wanted in values.items():
        arguments = _find_init_params(text)
        assert arguments
        text = _with_entry(text, arguments, name, json.dumps(wanted))
    return text


def with_taint_weight(text: str, weight: int) -> str:
    """Return the scheduler configuration `text`, in which the plugin `nodeorder` gives taints this weight.

    The text is returned unchanged if it sets a weight itself, or if it does not use that plugin.
    """
    plugins = (
        plugin for tier in _items(_field(_parse(text), "tiers")) for plugin in _items(_field(tier, "plugins"))
    )
    for plugin in plugins:
        name, arguments = _field(plugin, "name"), _field(plugin, "arguments")
        if not (name and name.value == "nodeorder") or _field(arguments, TAINT_WEIGHT):
            continue
        assert isinstance(plugin, yaml.MappingNode)
        if isinstance(arguments, yaml.MappingNode) and arguments.value:
            return _with_entry(text, arguments, TAINT_WEIGHT, str(weight))
        return _with_entry(text, plugin, "arguments", json.dumps({TAINT_WEIGHT: weight}))
    return text


def _with_entry(text: str, mapping: yaml.MappingNode, key: str, value: str) -> str:
    """Return `text` with a key set in one of its mappings, which must not be empty. `value` is YAML."""
    if found := [old for name, old in mapping.value if name.value == key]:
        start, end = found[-1].start_mark.index, found[-1].end_mark.index
        new = value if start < end else f" {value}"  # an empty value starts right after the colon
    else:
        first = mapping.value[0][0].start_mark
        gap = "," if mapping.flow_style else "\n" + " " * first.column
        start = end = first.index
        new = f"{json.dumps(key)}: {value}{gap}"
    return text[:start] + new + text[end:]


def _parse(text: str) -> yaml.Node | None:
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return None
    return root


def _field(node: yaml.Node | None, name: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _find_init_params(text: str) -> yaml.MappingNode | None:
    for entry in _items(_field(_parse(text), "configurations")):
        name, arguments = _field(entry, "name"), _field(entry, "arguments")
        if name and name.value == "init-params" and isinstance(arguments, yaml.MappingNode):
            flat = all(isinstance(node, yaml.ScalarNode) for pair in arguments.value for node in pair)
            return arguments if flat and arguments.value else None
    return None
