"""Our reader against the real kubectl, which needs no cluster to convert a file."""

import json
import random
import subprocess

import pytest

from reconciler.core.errors import Failure
from reconciler.desired.source.file_reader import read_documents

HEAD = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\n"
SCALARS = """
    0644 0o644 089 0_8 yes No on OFF y N yEs True ~ Null 2024-01-02 2024-01-02T03:04:05Z = << 1:30 12:30:45
    1.0 1.10 1e3 1E+3 12e4567 0x1F -0x1F 0X1f 0b11 -0b11 0b-1 1_000 +1 1. .5 -.5 ._5 .5_0 _1 1e-400 -0 -0.0 0x
    0x1p3 1e18 1.234567e18 1e20 1e21 9223372036854775807 9223372036854775808 18446744073709551616
    -9223372036854775809 123456789012345678901234567890 １２ 1.2.3
""".split()  # noqa: RUF001, SIM905
VALUES = [
    *SCALARS,
    *("!!binary aGk=", "!foo bar", "!foo 12", "! 12", "!!str 12", '!!int "12"', "!!float 1", '!!bool "yes"'),
    *(
        "!!timestamp 2024-01-02",
        "!!set {a}",
        "'on'",
        '"0644"',
        "",
        "|\n  text",
        ">-\n  a\n  b",
        "|+\n  a\n\n",
    ),
    "{8080: a, on: b, 1.0: c, 1.5: d, 0x10: e, 3.14159265358979: f, 1e10: g, 0.00001: h, .inf: i}",
    "{base: &b {k: 1, j: 1}, after: {<<: *b, k: 2}, before: {k: 2, <<: *b}}",
    '{a: &a {k: 1}, b: &b {k: 2, j: 2}, first: {<<: [*a, *b]}, quoted: {"<<": *a}}',
    "{a: &x 1, b: &x 2, c: *x}",
    "{a:1, image: example.com/app:1.4, e: [http://x]}",
    r"""[推理🚀, a:, "it\'s \\'", {b: c:}]""",
]


@pytest.fixture
def kubectl(bin_dir, tmp_path):
    def read(text):
        (tmp_path / "in.yaml").write_bytes(text.encode())
        command = [bin_dir / "kubectl", "label", "--local", "-f", tmp_path / "in.yaml", "a=b", "-o", "json"]
        done = subprocess.run(command, capture_output=True, text=True)
        return None if done.returncode else exact(json.loads(done.stdout, parse_int=as_go_reads)["spec"])

    return read


def as_go_reads(digits):
    return int(digits) if -(2**63) <= int(digits) < 2**63 else float(digits)


def ours(text):
    try:
        return exact(read_documents("in.yaml", text.encode())[0].body["spec"])
    except Failure:
        return None


def exact(spec):
    """Return the values as text, because 1 == 1.0 == True."""
    return {key: json.dumps(value, sort_keys=True) for key, value in spec.items()}


def spec_of(values):
    rows = (f"v{index}: {value}" for index, value in enumerate(values))
    return HEAD + "spec:\n  " + "\n".join(rows).replace("\n", "\n  ")


def test_known_traps(kubectl):
    expected = kubectl(spec_of(VALUES))
    assert len(expected) == len(VALUES)
    assert ours(spec_of(VALUES)) == expected


@pytest.mark.parametrize(
    "value", [".inf", "-.Inf", ".nan", "{~: a}", "!!int a", "{<<: 1}", "*nowhere", "{[a]: b}"]
)
def test_both_refuse(kubectl, value):
    assert kubectl(spec_of([value])) is None
    assert ours(spec_of([value])) is None


def test_generated_scalars_as_values_and_keys(kubectl):
    pick = random.Random(1)
    pieces = ["0", "0", "1", "7", "9", "_", ".", "e", "E", "x", "o", "b", "+", "-", "f", ":0", "00000000"]
    words = ["".join(pick.choices(pieces, k=pick.randint(1, 6))) for _ in range(4000)]
    words = [word for word in words if word != "-" and word[0] != ":"]
    text = spec_of([*words, *(f"\n  {word}: 1" for word in words if len(word) < 19)])
    expected = kubectl(text)
    assert len(expected) > 7000
    assert ours(text) == expected


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(
            r'{"n": [1.0, 1e3, 0.5, 18446744073709551616], "s": "\ud83d\ude80 \ud83d \/"}', id="JSON"
        ),
        pytest.param("{mode: 0644, flag: on}", id="flow YAML"),
    ],
)
def test_json_and_yaml_that_looks_like_it(kubectl, spec):
    text = (
        f'{{"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {{"name": "a"}},\t"spec": {spec}}}'
    )
    assert ours(text) == kubectl(text) is not None


def generate_node(pick, anchors, depth=0):
    """Return a random node in block style, as the text that follows its key or dash."""
    kinds = (
        ["plain"] * 3
        + ["quoted", "block", "flow", "folded plain"]
        + ["alias"] * bool(anchors)
        + ["map", "map", "list"] * (depth < 3)
    )
    words = pick.choices([*SCALARS, "推理", "🚀", "a#b", "a:b", "it's"], k=pick.randint(1, 3))
    match kind := pick.choice(kinds):
        case "plain":
            return f" {words[0]}{pick.choice(['', '  # note', ' '])}"
        case "quoted":
            text = " ".join(words)
            escape = pick.choice(
                ["", r"\t", r"\x41", r"\u00e9", r"\U0001F680", r"\N", r"\e", "\\\n  ", "\n\n  "]
            )
            return pick.choice([f' "{text}{escape}"', " '" + text.replace("'", "''") + "'"])
        case "block":
            rows = (
                pick.choice(["\n  ", "\n\n  ", "\n    "] if index else ["\n  "]) + word
                for index, word in enumerate(words)
            )
            return (
                " "
                f"{pick.choice('|>')}{pick.choice(['', '-', '+'])}{''.join(rows)}{pick.choice(['', chr(10)])}"
            )
        case "flow":
            return pick.choice([f" [{', '.join(words)}]", f" {{a: {words[0]},\n  b: [], c}}"])
        case "folded plain":
            return " " + "\n  ".join(words)
        case "alias":
            return f" *{pick.choice(anchors)}"
    heads = (
        ["-"] * len(words)
        if kind == "list"
        else [f"{key}:" for key in pick.sample(["a", "b", "on", "0x10", '"c d"', "键"], len(words))]
    )
    merge = pick.randrange(len(heads) * 2) if kind == "map" and anchors else None
    rows = [
        f"<<: *{pick.choice(anchors)}" if index == merge else head + generate_node(pick, anchors, depth + 1)
        for index, head in enumerate(heads)
    ]
    anchor = f"m{pick.getrandbits(40)}" if kind == "map" and pick.random() < 0.3 else ""
    if anchor:
        anchors.append(anchor)
    return (f" &{anchor}" if anchor else "") + "".join(f"\n{row}" for row in rows).replace("\n", "\n  ")


@pytest.mark.parametrize("seed", range(5))
def test_generated_documents(kubectl, seed):
    pick, rows, anchors = random.Random(seed), [], []
    for index in range(400):
        del anchors[:-3]
        rows.append(f"v{index}:{generate_node(pick, anchors)}")
    text = HEAD + "spec:\n  " + "\n".join(rows).replace("\n", "\n  ") + "\n"
    text = text.replace("\n", "\r\n") if seed % 2 else text
    expected = kubectl(text)
    assert len(expected) == len(rows)
    assert ours(text) == expected
