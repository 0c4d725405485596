"""Volcano's scheduler configuration: YAML inside a ConfigMap, edited in place so that a diff stays small."""

import json
import re
from collections.abc import Mapping

import yaml

NAME, KEY = "volcano-scheduler-configmap", "volcano-scheduler.conf"
PLUGIN = re.compile(r"volcano-npu[-_][-\w.]*")


def init_params(text: str) -> dict[str, str] | None:
    """None if the text has none."""
    arguments = _arguments(text)
    return {str(key.value): str(value.value) for key, value in arguments.value} if arguments else None


def with_init_params(text: str, values: Mapping[str, str]) -> str:
    for name, wanted in values.items():
        arguments = _arguments(text)
        assert arguments
        if found := [value for key, value in arguments.value if key.value == name]:
            start, end, new = found[-1].start_mark.index, found[-1].end_mark.index, json.dumps(wanted)
        else:
            first = arguments.value[0][0].start_mark
            gap = "," if arguments.flow_style else "\n" + " " * first.column
            start, end, new = first.index, first.index, f"{json.dumps(name)}: {json.dumps(wanted)}{gap}"
        text = text[:start] + new + text[end:]
    return text


def _arguments(text: str) -> yaml.MappingNode | None:
    def field(node: yaml.Node | None, name: str) -> yaml.Node | None:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        return next((value for key, value in pairs if key.value == name), None)

    try:
        configurations = field(yaml.compose(text, yaml.SafeLoader), "configurations")
    except (yaml.YAMLError, RecursionError):
        return None
    for entry in configurations.value if isinstance(configurations, yaml.SequenceNode) else ():
        name, arguments = field(entry, "name"), field(entry, "arguments")
        if name and name.value == "init-params" and isinstance(arguments, yaml.MappingNode):
            flat = all(isinstance(node, yaml.ScalarNode) for pair in arguments.value for node in pair)
            return arguments if flat and arguments.value else None
    return None
