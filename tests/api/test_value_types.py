import pytest

from reconciler.api.value_types import expand_nodes, parse_duration
from reconciler.core.errors import finding_of


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("npu-1", ["npu-1"]),
        ("npu-[08-10]", ["npu-08", "npu-09", "npu-10"]),
        ("n[9-10,15].example.com", ["n9.example.com", "n10.example.com", "n15.example.com"]),
    ],
    ids=["plain name", "zero-padded range", "range and number with a suffix"],
)
def test_node_ranges(pattern, names):
    assert expand_nodes(pattern) == names


@pytest.mark.parametrize(
    "pattern",
    ["NPU", "n[3-1]", "n[1-]", "n[1-2][1-2]", "n[1-999999999]", "n[a-c]", ""],
    ids=["upper case", "high to low", "open range", "two ranges", "too many", "letters", "empty"],
)
def test_bad_node_ranges(pattern):
    with pytest.raises(ValueError, match=r"write|split"):
        expand_nodes(pattern)


@pytest.mark.parametrize(("text", "seconds"), [(30, 30), ("1.5", 1.5), ("1h30m", 5400), ("250ms", 0.25)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-5s", "5 minutes", True, None], ids=["empty", "negative", "words", "boolean", "null"]
)
def test_bad_durations(text):
    with pytest.raises(ValueError, match="such as 30s"):
        parse_duration(text)


def test_a_crash_report_omits_the_exception_text():
    finding = finding_of(ExceptionGroup("CANARY", [KeyError("CANARY")]))
    assert finding.rule == "crash"
    assert "KeyError" in finding.message
    assert "CANARY" not in finding.message
