"""How values are shown: YAML that reads back unchanged, and the changed fields of an object."""

import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.desired.source.file_reader import read_documents
from reconciler.report import yaml_output
from reconciler.report.sync import sync_text
from reconciler.targets.kubernetes.diff.field_changes import value_changes
from reconciler.targets.outcome import Outcome

TRAPS = [
    "on",
    "y",
    "No",
    "~",
    "",
    "0644",
    "1e3",
    "12:30",
    "2024-01-02",
    "=",
    "<<",
    " a\n",
    "a\n\n",
    "\ufeffa",
    "a\n---\nb",
]
texts = st.sampled_from(TRAPS) | st.text() | st.text(" \n\t#:-a\x85\u2028\ufeff🚀")
values = st.recursive(
    texts | st.booleans() | st.none() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0.5, 1e-7, 1e21]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400)
@given(values)
def test_rendered_yaml_reads_back_the_same_in_either_dialect(value):
    text, expected = yaml_output.dumps([{"spec": value}]), json.dumps({"spec": value})
    assert json.dumps(read_documents("out.yaml", text.encode())[0].body) == expected
    assert json.dumps(yaml.safe_load(text)) == expected


def shown(before, after, name="a"):
    change = Change("update", "v1", Key("", "ConfigMap", "ns", name), fields=value_changes(before, after))
    return [row.plain for row in sync_text(Outcome("9f2c1ab000", changes=[change]))]


def test_each_field_is_shown():
    before = {"a/b": 1, "flag": 1, "gone": "x", "script": "one\ntwo\n", "list": [1, 2]}
    after = {"a/b": 2, "flag": True, "__new": [1], "script": "one\n2\n", "list": [1]}
    assert shown(before, after) == [
        "~ ConfigMap ns/a",
        "    /__new: + [1]",
        "    /a~1b: 1 → 2",
        "    /flag: 1 → true",
        '    /gone: - "x"',
        "    /list/1: - 2",
        "    /script:",
        "      @@ -1,3 +1,3 @@",
        "       one",
        "      -two",
        "      +2",
        "       ",
        "",
        "Sync of 9f2c1ab: 1 updated.",
    ]


def test_users_text_stays_text():
    rows = shown({"k": "a\nb"}, {"k": "a\n\x1b[2J"}, name="[bold]x\x1b[31m")
    assert rows[0] == "~ ConfigMap ns/[bold]x\\x1b[31m"
    assert "\x1b" not in "".join(rows)


def test_a_file_with_a_space_at_the_end_of_a_line_stays_a_block():
    body = {"data": {"conf": "a: \n  b: 1\n", "blank": "a\n \nb \n"}}
    text = yaml_output.dumps([body])
    assert ("conf: |\n    a: \n" in text, yaml.safe_load(text)) == (True, body)
