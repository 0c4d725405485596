"""Decoding and parsing of files. Agreement with the real kubectl is in test_kubectl_agreement.py."""

import json

import pytest

from reconciler.core.errors import Failure
from reconciler.desired.source.file_reader import decode, read_documents

TEXT = "name: 推理 🚀\nscript: |\n  one\n  two\n---\nport: 80\n"


def bodies(content, file="a.yaml"):
    return [
        document.body
        for document in read_documents(file, content.encode() if isinstance(content, str) else content)
    ]


def failure(content, file="a.yaml"):
    with pytest.raises(Failure) as raised:
        bodies(content, file)
    return raised.value.finding


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="UTF-8 with a mark"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(b"\xfe\xff" + TEXT.encode("utf-16-be"), id="UTF-16 big-endian"),
        pytest.param(TEXT.encode("utf-32"), id="UTF-32"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TEXT.replace("\n", "\r"), id="CR"),
        pytest.param(TEXT.rstrip("\n"), id="no final line break"),
        pytest.param(TEXT.replace("---", "\ufeff---"), id="a mark on a later line"),
        pytest.param("# only a comment\n---\n---\n" + TEXT + "---\n# and another\n", id="empty documents"),
        pytest.param("%YAML 1.1\n---\n" + TEXT + "...\n", id="YAML 1.1 directive"),
        pytest.param("%YAML 1.2\n---\n" + TEXT, id="YAML 1.2 directive"),
    ],
)
def test_however_it_was_saved_it_reads_the_same(content):
    assert bodies(content) == [{"name": "推理 🚀", "script": "one\ntwo\n"}, {"port": 80}]


@pytest.mark.parametrize(
    ("content", "line", "advice"),
    [
        pytest.param("a:\n\tb: 1\n", 2, "use spaces", id="tab"),
        pytest.param("a: 1\nb: 2\na: 3\n", 3, "already set on line 1", id="duplicate key"),
        pytest.param("on: 1\ntrue: 2\n", 2, "already set on line 1", id="duplicate boolean key"),
        pytest.param('a: 1\nb: "open\nc: 2\n', 2, "never closed", id="unclosed quote"),
        pytest.param("a: [1, 2\nb: 2\n", 2, "opens on line 1", id="unclosed bracket"),
        pytest.param("a: 1\nb: c: d\n", 2, "in quotes", id="colon in a value"),
        pytest.param("a: 1\nb\nc: 1\n", 2, "key: value", id="missing colon"),
        pytest.param("a:\n    b: 1\n  c: 2\n", 3, "indentation", id="wrong indentation"),
        pytest.param('a: "C:\\temp\\q"\n', 1, "backslash", id="unknown escape"),
        pytest.param("a: 1\nb: {{ name }}\n", 2, "in quotes", id="template braces"),
        pytest.param("a: 1\nb: .inf\n", 2, "in quotes", id="infinity"),
        pytest.param("a: &x 1\n---\nb: *x\n", 3, "anchor", id="anchor in another document"),
        pytest.param("a: &x [*x]\n", 1, "anchor", id="recursive alias"),
        pytest.param("a: 1\n<<: 2\n", 2, "mappings only", id="merge of a scalar"),
        pytest.param("a: 1\nb: \x01\n", 2, "U+0001", id="control character"),
        pytest.param(
            "a: 1\n...\nb: 2\n", 3, "invalid YAML", id="content after the end marker"
        ),  # kubectl drops what follows without a word
        pytest.param("a: 1\n# 推理\n".encode("gbk"), 2, "save the file as UTF-8", id="GBK"),
        pytest.param("a: 1\n".encode("utf-16-le"), 1, "save the file as UTF-8", id="UTF-16 without a mark"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_with_a_byte_order_mark_is_decoded_at_any_length(encoding):
    for text in ("", "\n", "a", "推", TEXT):
        assert decode("a.yaml", f"\ufeff{text}".encode(encoding)) == text == decode("a.yaml", text.encode())


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("a: 1\n\né".encode("latin-1"), id="Latin-1"),
        pytest.param("\ufeffa: 1\n\n".encode() + b"\xff", id="UTF-8 with a mark"),
        pytest.param("\ufeffa: 上\n\n".encode("utf-16-be") + b"\0", id="truncated UTF-16"),
    ],
)
def test_bytes_that_cannot_be_decoded_get_their_line(content):
    finding = failure(content)
    assert (finding.rule, finding.source.file, finding.source.line) == ("encoding", "a.yaml", 3)


def test_a_key_is_resolved_by_its_own_quotes_and_tag():
    assert bodies('- on: 1\n- "on": 2\n- !!str on: 3\n- on: 4\n') == [
        [{"true": 1}, {"on": 2}, {"on": 3}, {"true": 4}]
    ]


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
