"""A program's complaint, less all that may be a Secret's value. It can quote one cut short, or encoded."""

import base64
import re
from collections.abc import Iterable, Iterator

from reconciler.core.masking import MASK
from reconciler.desired.source import git_urls
from reconciler.desired.source.builds.inputs import Inputs

_LONGEST = 700
_RUN = re.compile(r"[^\W_]+")
_BYTES = re.compile(r"\[(?:byte\{)?(?:(?:0x)?[0-9a-f]+,? ){3,}[^]]*\]?")
_WRAPPER = re.compile(r".*recursed accumulation of path '[^']*': ")
_KEY = re.compile(r"""^[\s-]*["']?[\w./-]+["']?(:(\s|$)|=)""")
# The programs' own words. Any file may have them too, and without them a complaint says nothing.
_PLAIN = frozenset(
    """a an and are as at be by can cannot chart could directory does error expected failed file find for
    found from in invalid is it line load missing must name no not of on or path required resource resources
    should such template that the this to type unknown value values version was with yaml""".split()  # noqa: SIM905
)


def harmless(complaint: str, inputs: Inputs, values: str) -> str:
    """`values` are those that are in no file."""
    rows = (
        row
        for row in complaint.splitlines()
        if row.strip() and not row.startswith(("# Warning", "Use --debug"))
    )
    text = _BYTES.sub(MASK, _WRAPPER.sub("", git_urls.redact(" ".join(rows)).removeprefix("Error: ")))
    names = {run for file in inputs.files for run in _RUN.findall(file)}
    hidden = _runs_of_values([values, *_sensitive_texts(inputs)])
    telling = [each for each in hidden if len(each) >= 6]

    def shown(match: re.Match[str]) -> str:
        run = match[0]
        if run in names or run.lower() in _PLAIN or (run.isdecimal() and len(run) < 4):
            return run
        random_looking = len(run) >= 12 and re.search("[0-9]", run)
        cut_short = text.startswith("...", match.end()) and any(each.startswith(run) for each in hidden)
        return (
            MASK
            if run in hidden or random_looking or cut_short or any(each in run for each in telling)
            else run
        )

    return _RUN.sub(shown, text[:_LONGEST].rpartition(" ")[0] if len(text) > _LONGEST else text)


def _sensitive_texts(inputs: Inputs) -> Iterator[str]:
    for file in inputs.files:
        text = inputs.root.read(file).decode(errors="replace").replace("\0", "")
        is_manifest = (
            re.search(r"^\W*(apiVersion|kind|resources)\b", text, re.MULTILINE) and "values" not in file
        )
        if not file.lower().endswith(".md") and ("secret" in text.lower() or not is_manifest):
            yield re.sub(r"\{\{.*?\}\}", " ", text)


def _runs_of_values(texts: Iterable[str]) -> set[str]:
    rows = (row for text in texts for row in text.splitlines() if not row.lstrip().startswith("#"))
    values = [
        value
        for row in rows
        if not (value := _KEY.sub("", row).strip().strip("\"',")).endswith((".yaml", ".yml", ".json"))
    ]
    words = {*values, *(word for value in values for word in re.split(r"""[\s"',:={}\[\]]+""", value))}
    encoded = (base64.b64encode(each.encode()).decode() for each in words)
    return {run for each in (*words, *encoded) for run in _RUN.findall(each)}
