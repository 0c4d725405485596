"""What a file's bytes come to. Agreement with the real kubectl is in test_kubectl_agreement.py."""

import json

import pytest

from reconciler.core.errors import Failure
from reconciler.desired.source.file_reader import read_documents

TEXT = "name: 推理 🚀\nscript: |\n  one\n  two\n---\nport: 80\n"


def bodies(content, file="a.yaml"):
    return [
        each.body for each in read_documents(file, content.encode() if isinstance(content, str) else content)
    ]


def failure(content, file="a.yaml"):
    with pytest.raises(Failure) as raised:
        bodies(content, file)
    return raised.value.finding


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"\xfe\xff" + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.rstrip("\n"),
        TEXT.replace("---", "\ufeff---"),
        "# only a comment\n---\n---\n" + TEXT + "---\n# and another\n",
        "%YAML 1.1\n---\n" + TEXT + "...\n",
        "%YAML 1.2\n---\n" + TEXT,
    ],
)
def test_however_it_was_saved_it_reads_the_same(content):
    assert bodies(content) == [{"name": "推理 🚀", "script": "one\ntwo\n"}, {"port": 80}]


@pytest.mark.parametrize(
    ("content", "line", "advice"),
    [
        ("a:\n\tb: 1\n", 2, "use spaces"),
        ("a: 1\nb: 2\na: 3\n", 3, "already set on line 1"),
        ("on: 1\ntrue: 2\n", 2, "already set on line 1"),
        ('a: 1\nb: "open\nc: 2\n', 2, "never closed"),
        ("a: [1, 2\nb: 2\n", 2, "opens on line 1"),
        ("a: 1\nb: c: d\n", 2, "in quotes"),
        ("a: 1\nb\nc: 1\n", 2, "key: value"),
        ("a:\n    b: 1\n  c: 2\n", 3, "indentation"),
        ('a: "C:\\temp\\q"\n', 1, "backslash"),
        ("a: 1\nb: {{ name }}\n", 2, "in quotes"),
        ("a: 1\nb: .inf\n", 2, "in quotes"),
        ("a: &x 1\n---\nb: *x\n", 3, "anchor"),
        ("a: &x [*x]\n", 1, "anchor"),
        ("a: 1\n<<: 2\n", 2, "mappings only"),
        ("a: 1\nb: \x01\n", 2, "U+0001"),
        ("a: 1\n...\nb: 2\n", 3, "invalid YAML"),  # kubectl drops what follows without a word
        ("a: 1\n# 推理\n".encode("gbk"), 2, "save the file as UTF-8"),
        ("a: 1\n".encode("utf-16-le"), 1, "save the file as UTF-8"),
    ],
)
def test_a_mistake_gets_its_line_and_a_fix(content, line, advice):
    finding = failure(content)
    assert (finding.source.file, finding.source.line) == ("a.yaml", line)
    assert advice in finding.message


@pytest.mark.parametrize(
    "value", ["*CANARY", '"CANARY', "!!int CANARY", "CANARY: x", "@CANARY", "!!binary CANARY"]
)
def test_no_message_quotes_a_value(value):
    assert "CANARY" not in str(failure(f"password: {value}\n"))


def test_json_mistakes_get_their_line():
    assert str(failure('{\n"a": 1,\n"b": [1 2}', "a.json")).startswith("a.json:3: invalid JSON")
    assert str(failure('{"x": 1}\n{\n\t"a": 1,\n\t"a": 2\n}', "a.json")).startswith('a.json:4: the key "a"')


def test_fields_know_their_lines():
    _, document = read_documents("a.yaml", b"a: 1\n---\n# note\nspec:\n  list:\n    - x: 1\n    - x: 2\n")
    assert document.source.line == 4
    assert document.at("spec", "list", 1, "x").line == 7
    assert document.at("spec", "list", 0, "missing").line == 6
    [document] = read_documents("a.json", json.dumps({"a": "🚀", "b": {"c": 1}}, indent="\t").encode())
    assert document.at("b", "c").line == 4


@pytest.mark.parametrize(
    "content",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300)),
        "a: " + "[" * 10_000,
        '{"a":' * 200 + "1" + "}" * 200,
        '{"a":' * 100_000,
    ],
    ids=["alias bomb", "deep by alias", "deep YAML", "deep JSON", "very deep JSON"],
)
def test_input_past_a_limit_is_refused(content):
    assert failure(content).rule == "limit"
