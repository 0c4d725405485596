"""The YAML that we write reads back as the same objects, in every reader."""

import json
import random
import subprocess
import sys

import pytest
import yaml
from ruamel.yaml import YAML

from reconciler.desired.source.file_reader import read_documents
from reconciler.report import yaml_output

WORDS = """
    on no y N Off true null ~ 0755 0o7 0x1F 1e3 1_000 .5 .inf 1:30 = << 2024-01-02 2024-01-02T03:04:05Z
    - ? : # ! & * | > % @ ` ' " [ { , --- ... a: a#b 推理 🚀
""".split()  # noqa: SIM905
CHARACTERS = "aaa     \n\n\n\n#:-'\"\\推🚀"
RARE_CHARACTERS = "\t\r\0\x1b\x7f\x85\x9f\xa0\u200b\u2028\u2029\ufeff\ufffd\uffff\U0010ffff"
OTHER_VALUES = [None, True, False, 0, -1, 2**63 - 1, 0.5, 1e-7, -1.5e-7, 1e21, [], {}]


def sample():
    pick = random.Random(1)
    texts = ["", "long " * 300, *WORDS, *(f"a\n{word}\n" for word in WORDS)]
    texts += [form.format(rare) for rare in RARE_CHARACTERS for form in ("{}", "a{}b", "{}a\nb", "a\n{}\n")]
    texts += ["".join(pick.choices(CHARACTERS, k=pick.randint(1, 7))) for _ in range(500)]
    spec = {
        "values": [*texts, *OTHER_VALUES],
        "nested": [[text, {"a": [text], "b": text}] for text in texts],
        "keys": [{text: text} for text in texts],
        "last": "kept\n\n",
    }
    return {"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": spec}


def exact(body):
    """Return the spec as text, because 1 == 1.0 == True."""
    return json.dumps(body["spec"], sort_keys=True, indent=0).split("\n")


READERS = {
    "ours": lambda text: [document.body for document in read_documents("a.yaml", text.encode())],
    "YAML 1.1": lambda text: yaml.load_all(text, yaml.CSafeLoader),
    "YAML 1.2": lambda text: YAML(typ="safe", pure=True).load_all(text),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_stream_reads_back_the_same(read):
    body = sample()
    assert [exact(found) for found in read(yaml_output.dumps([body, body]))] == [exact(body)] * 2


def test_kubectl_reads_back_the_same(bin_dir):
    command = [bin_dir / "kubectl", "label", "--local", "-f", "-", "a=b", "-o", "json"]
    output = subprocess.check_output(command, input=yaml_output.dumps([sample()]).encode())
    assert exact(json.loads(output)) == exact(sample())


def test_the_layout_is_kubectls_and_a_shared_value_gets_no_anchor():
    shared = {"z": "推理 🚀", "a": [1, "on"]}
    assert yaml_output.dump_lines({"one": shared, "two": [shared], "text": "a 🚀\nb\n"}) == [
        *("one:", '  z: "推理 🚀"', "  a:", "  - 1", '  - "on"'),
        *("two:", '- z: "推理 🚀"', "  a:", "  - 1", '  - "on"'),
        *("text: |", "  a 🚀", "  b"),
    ]


def test_no_objects_give_no_text():
    assert yaml_output.dumps([]) == ""


def test_ruamel_is_imported_only_to_write():
    script = """
import sys
import reconciler.commands.plan, reconciler.report.markdown
from reconciler.report import yaml_output
print("ruamel.yaml" in sys.modules)
yaml_output.dumps([{}])
print("ruamel.yaml" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
