import pytest

from reconciler.desired.source.skip_marker import has_skip_marker

MARKER = "# +argocd:skip-file-rendering"


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        pytest.param(f"\ufeff{MARKER}\r\na: 1\r\n", True, id="first line"),
        pytest.param(f"a:\n  {MARKER}\n  b: 1\n", True, id="indented comment"),
        pytest.param(f"a: |\n  text\n{MARKER}\n", True, id="after a block scalar"),
        pytest.param(f"{MARKER}\na: |\n  {MARKER}\n", True, id="in a comment and in a value"),
        pytest.param(f"a: |\n  b\n{MARKER}\n{{{{ if }}}}: @\n", True, id="file that is not YAML"),
        pytest.param(f"a: |\n  {MARKER}\n  b: 1\n", False, id="literal scalar"),
        pytest.param(f"é: {'汉' * 60}\na: >-\n  b\n  {MARKER}\n", False, id="folded scalar after wide text"),
        pytest.param(f"a: 'b\n  {MARKER}\n  c'\n", False, id="quoted scalar"),
        pytest.param(f"a: |\n  {MARKER}\nb: @\n", False, id="block scalar in an invalid file"),
        pytest.param(f"a: 1 {MARKER}\n", False, id="end of a line"),
    ],
)
def test_the_marker_counts_only_outside_values(text, skipped):
    assert has_skip_marker(text.encode()) is skipped


def test_a_config_map_that_embeds_the_marker_is_rendered(cli, repo):
    repo.write(
        "a.yaml", f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  f: |\n    {MARKER}\n"
    )
    assert MARKER in cli("render", repo).expect(0).out
