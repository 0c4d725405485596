"""Reads and edits Volcano's scheduler configuration, which is YAML text inside a ConfigMap.

The text is edited in place, so that the diff stays small.
"""

import json
import re
from collections.abc import Mapping

import yaml

NAME, KEY = "volcano-scheduler-configmap", "volcano-scheduler.conf"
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
        if found := [value for key, value in arguments.value if key.value == name]:
            start, end = found[-1].start_mark.index, found[-1].end_mark.index
            new = json.dumps(wanted)
        else:
            first = arguments.value[0][0].start_mark
            gap = "," if arguments.flow_style else "\n" + " " * first.column
            start = end = first.index
            new = f"{json.dumps(name)}: {json.dumps(wanted)}{gap}"
        text = text[:start] + new + text[end:]
    return text


def _find_init_params(text: str) -> yaml.MappingNode | None:
    def field(node: yaml.Node | None, name: str) -> yaml.Node | None:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        return next((value for key, value in pairs if key.value == name), None)

    try:
        configurations = field(yaml.compose(text, yaml.SafeLoader), "configurations")
    except (yaml.YAMLError, RecursionError):
        return None
    if not isinstance(configurations, yaml.SequenceNode):
        return None
    for entry in configurations.value:
        name, arguments = field(entry, "name"), field(entry, "arguments")
        if name and name.value == "init-params" and isinstance(arguments, yaml.MappingNode):
            flat = all(isinstance(node, yaml.ScalarNode) for pair in arguments.value for node in pair)
            return arguments if flat and arguments.value else None
    return None
