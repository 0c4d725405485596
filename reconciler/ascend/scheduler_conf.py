"""Reads and edits Volcano's scheduler configuration, which is YAML text inside a ConfigMap.

The text is edited in place, so that the diff stays small.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from reconciler.core.wording import join_with_and

NAME, KEY = "volcano-scheduler-configmap", "volcano-scheduler.conf"
TAINT_WEIGHT = "tainttoleration.weight"
PLUGIN = re.compile(r"volcano-npu[-_][-\w.]*")
_FALSE = ("false", "no", "off", "n")  # Volcano reads YAML 1.1


class PreemptionObstacle(NamedTuple):
    """A setting that keeps Volcano from preempting pods by their priority."""

    problem: str
    fix: str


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
    for plugin in _plugins(_parse(text)):
        name, arguments = _field(plugin, "name"), _field(plugin, "arguments")
        if not (name and name.value == "nodeorder") or _field(arguments, TAINT_WEIGHT):
            continue
        assert isinstance(plugin, yaml.MappingNode)
        if isinstance(arguments, yaml.MappingNode) and arguments.value:
            return _with_entry(text, arguments, TAINT_WEIGHT, str(weight))
        return _with_entry(text, plugin, "arguments", json.dumps({TAINT_WEIGHT: weight}))
    return text


def preemption_obstacle(text: str) -> PreemptionObstacle | None:
    """Return why this configuration never preempts by priority, or None if it can or is invalid."""
    root = _parse(text)
    actions = [action.strip() for action in _text(_field(root, "actions")).split(",")]
    if not any(actions):
        return None
    plugins = {_text(_field(plugin, "name")): plugin for plugin in _plugins(root)}

    def is_enabled(plugin: str, switch: str) -> bool:
        return plugin in plugins and _text(_field(plugins[plugin], switch)).lower() not in _FALSE

    # The action `reclaim` evicts by the shares of queues, whatever the pods' priorities are.
    if "preempt" not in actions and "gangpreempt" not in actions:
        steps = ["add preempt after allocate in `actions`"]
        # That action can keep a job Pending in a full cluster, and such a job preempts nothing.
        if "enqueue" in actions:
            steps.append("remove enqueue")
        # That plugin protects every job's pods, up to the job's minAvailable.
        if is_enabled("gang", "enablePreemptable"):
            steps.append("set enablePreemptable: false for the plugin gang")
        return PreemptionObstacle("has no action preempt", join_with_and(steps))
    # These plugins can say that a job lacks pods. Only such a job preempts.
    reporters = [name for name in ("priority", "gang", "tdm") if is_enabled(name, "enableJobStarving")]
    if "gangpreempt" not in actions or not reporters:  # that action compares the priorities itself
        if "priority" not in plugins:
            return PreemptionObstacle("has no plugin priority", "add that plugin to the first tier")
        if not is_enabled("priority", "enablePreemptable"):
            return PreemptionObstacle("turns off enablePreemptable for the plugin priority", "set it to true")
    if not reporters:
        return PreemptionObstacle("turns off enableJobStarving", "set it to true for the plugin priority")
    return None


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


def _text(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""


def _plugins(root: yaml.Node | None) -> list[yaml.Node]:
    return [plugin for tier in _items(_field(root, "tiers")) for plugin in _items(_field(tier, "plugins"))]


def _find_init_params(text: str) -> yaml.MappingNode | None:
    for entry in _items(_field(_parse(text), "configurations")):
        name, arguments = _field(entry, "name"), _field(entry, "arguments")
        if name and name.value == "init-params" and isinstance(arguments, yaml.MappingNode):
            flat = all(isinstance(node, yaml.ScalarNode) for pair in arguments.value for node in pair)
            return arguments if flat and arguments.value else None
    return None
