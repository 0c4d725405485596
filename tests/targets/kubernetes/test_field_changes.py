"""The field differences between two versions of an object."""

import json
import subprocess
import sys

import pytest

from reconciler.targets.kubernetes.diff.field_changes import object_changes, value_changes


def env(*names):
    return {"env": [{"name": name, "value": name} for name in names]}


def plugin(level):
    return {"command": ["/bin/bash", "-c", "--"], "args": [f"device-plugin -logLevel={level}"]}


CASES = {
    "inserted item": (env("A", "C"), env("A", "B", "C"), [("/env/1", "/env[B]", None, env("B")["env"][0])]),
    "removed item": (env("A", "B"), env("B"), [("/env/0", "/env[A]", env("A")["env"][0], None)]),
    "reordered items": (env("A", "B"), env("B", "A"), [("/env", "/env (order)", ["A", "B"], ["B", "A"])]),
    "moved and changed item": (
        {"ports": [{"port": 1}, {"port": 2, "to": "a"}]},
        {"ports": [{"port": 2, "to": "b"}, {"port": 1}]},
        [("/ports", "/ports (order)", [1, 2], [2, 1]), ("/ports/0/to", "/ports[2]/to", "a", "b")],
    ),
    "items with the same name go by index": (
        env("A", "A"),
        env("A"),
        [("/env/1", "/env/1", env("A")["env"][0], None)],
    ),
    "true is not 1": ({"a": [1]}, {"a": [True]}, [("/a/0", "/a/0", 1, True)]),
    "1 is not 1.0": ({"a": 1}, {"a": 1.0}, [("/a", "/a", 1, 1.0)]),
    "null is the same as absent": ({"a": None, "b": [None]}, {"b": [], "c": None}, []),
    "a tuple is a list": ({"a": (1, 2)}, {"a": [1, 3]}, [("/a/1", "/a/1", 2, 3)]),
    "a mapping becomes a list": ({"a": {"b": 1}}, {"a": [1]}, [("/a", "/a", {"b": 1}, [1])]),
    "no field in common": (
        {"a": {"z": 1, "b": 1}},
        {"a": {"__c": 1}},
        [("/a/__c", "/a/__c", None, 1), ("/a/b", "/a/b", 1, None), ("/a/z", "/a/z", 1, None)],
    ),
    "only the last line break differs": ({"a": "x\ny"}, {"a": "x\ny\n"}, [("/a", "/a", "x\ny", "x\ny\n")]),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_value_changes(before, after, expected):
    inputs = repr((before, after))
    found = [(field.path, field.label, field.before, field.after) for field in value_changes(before, after)]
    assert json.dumps(found) == json.dumps(expected)  # As text, because 1 == 1.0 == True.
    assert repr((before, after)) == inputs


def test_a_command_line_is_one_change_with_its_flags():
    [field] = value_changes(plugin(0), plugin(1))
    assert (field.path, field.after, field.only_flags) == ("/args", plugin(1)["args"], True)
    assert [(flag.name, flag.before, flag.after) for flag in field.flags] == [("logLevel", "0", "1")]


def test_a_secrets_values_are_masked():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}
    fields = object_changes(secret | {"data": {"a": "old"}}, secret | {"data": {"a": "new", "b": "new"}})
    assert [(field.path, field.before, field.after) for field in fields] == [
        ("/data/a", "***", "***"),
        ("/data/b", None, "***"),
    ]


def test_deepdiff_is_imported_only_when_something_differs():
    script = """
import sys
import reconciler.commands.plan, reconciler.commands.sync
from reconciler.targets.kubernetes.diff.field_changes import value_changes
for after in ({"b": 2, "a": 1}, {"a": 2}):
    value_changes({"a": 1, "b": 2}, after)
    print("deepdiff" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
