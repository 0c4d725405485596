"""The comment, as a CommonMark parser reads it."""

import re

from markdown_it import MarkdownIt

from tests.support.objects import config_map, job, pool

HOSTILE = "```\n````\n</details><img src=x> @everyone #1 [a](http://b)\n/merge\n~~~\n"


def parsed(text):
    """Return the text inside the code fences, and the text outside them."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    fences = [token for token in tokens if token.type == "fence"]
    assert all(text.split("\n")[fence.map[1] - 1] == fence.markup for fence in fences), (
        "a fence is not closed"
    )
    inline = (child for token in tokens for child in token.children or [token] if token.type != "fence")
    return "".join(fence.content for fence in fences), "".join(
        token.content for token in inline if token.type != "code_inline"
    )


def test_a_manifests_text_stays_text(cli, repo):
    repo.write("@everyone `.yaml", config_map("a", key="a\nb\n")).commit()
    repo.write("@everyone `.yaml", config_map("a", key=HOSTILE), config_map(HOSTILE))
    texts = [cli("plan", repo, "--base", "HEAD", "-o", "markdown").out]
    texts.append(
        cli("plan", repo.write("b.yaml", job() | {"kind": HOSTILE}), "--base", "HEAD", "-o", "markdown")
        .expect(2)
        .out
    )
    for text in texts:
        inside, outside = parsed(text)
        assert "@everyone" in inside
        assert not re.search("[@<#~`]|merge", outside)
        assert not re.search("^/", text, re.MULTILINE)


def test_five_thousand_objects_give_one_comment_that_says_what_it_left_out(cli, repo):
    def many(version, names):
        return (
            config_map(f"c{number}", key=f"推理 {version}\n" * (1 + 200 * (number == 2000)))
            for number in names
        )

    repo.write("a.yaml", *many(1, range(4000))).write("b.yaml", pool(), job()).commit()
    repo.write("a.yaml", *many(2, range(1900, 5000))).write("b.yaml", pool(), job(replicas=17))
    text = cli("plan", repo, "--base", "HEAD", "-o", "markdown").expect(1).out
    inside, outside = parsed(text)
    assert 50_000 < len(text.encode()) <= 65_000
    assert "1000 to create, 2101 to update, 1900 to delete" in outside
    assert "Deployment default/chat cannot be scheduled" in inside
    left_out = [
        int(number.replace(",", ""))
        for number in re.findall("([0-9,]+) of these [0-9,]+ are left out", outside)
    ]
    assert (
        len(re.findall("^([-+~] |---)", inside, re.MULTILINE)) + sum(left_out) == 5001 + 1000
    )  # and the new ones' content
    assert outside.index("Deleted") < outside.index("Changes")
