"""Masks Secret values in the error messages of kustomize and helm.

These programs can print a Secret's value in full, shortened, or encoded as base64.
"""

import base64
import re
from collections.abc import Iterable, Iterator

from reconciler.core.masking import MASK
from reconciler.desired.source import git_urls
from reconciler.desired.source.builds.inputs import BuildInputs

_MAX_LENGTH = 700
_WORD = re.compile(r"[^\W_]+")
_BYTE_LIST = re.compile(r"\[(?:byte\{)?(?:(?:0x)?[0-9a-f]+,? ){3,}[^]]*\]?")
_WRAPPER_PREFIX = re.compile(r".*recursed accumulation of path '[^']*': ")
_KEY = re.compile(r"""^[\s-]*["']?[\w./-]+["']?(:(\s|$)|=)""")
# Common words of these errors. They are never masked, because the error would be useless without them.
_COMMON_WORDS = frozenset(
    """a an and are as at be by can cannot chart could directory does error expected failed file find for
    found from in invalid is it line load missing must name no not of on or path required resource resources
    should such template that the this to type unknown value values version was with yaml""".split()  # noqa: SIM905
)


def mask_stderr(stderr: str, inputs: BuildInputs, inline_values: str) -> str:
    """Return the `stderr` of kustomize or helm as one short line, with possible secrets masked.

    The values to mask are taken from the build's input files and from `inline_values`. `inline_values` is the
    text of a HelmChart's `spec.values`.
    """
    lines = (
        line
        for line in stderr.splitlines()
        if line.strip() and not line.startswith(("# Warning", "Use --debug"))
    )
    text = git_urls.redact(" ".join(lines)).removeprefix("Error: ")
    text = _BYTE_LIST.sub(MASK, _WRAPPER_PREFIX.sub("", text))
    file_name_words = {word for file in inputs.files for word in _WORD.findall(file)}
    secrets = _words_of_values([inline_values, *_sensitive_texts(inputs)])
    long_secrets = [secret for secret in secrets if len(secret) >= 6]

    def mask_word(match: re.Match[str]) -> str:
        word = match[0]
        if word in file_name_words or word.lower() in _COMMON_WORDS or (word.isdecimal() and len(word) < 4):
            return word
        looks_random = len(word) >= 12 and re.search("[0-9]", word)
        is_truncated_secret = text.startswith("...", match.end()) and any(
            secret.startswith(word) for secret in secrets
        )
        contains_secret = word in secrets or any(secret in word for secret in long_secrets)
        return MASK if contains_secret or looks_random or is_truncated_secret else word

    return _WORD.sub(mask_word, text[:_MAX_LENGTH].rpartition(" ")[0] if len(text) > _MAX_LENGTH else text)


def _sensitive_texts(inputs: BuildInputs) -> Iterator[str]:
    """Yield the text of each input file that could contain a secret, with any `{{ ... }}` removed."""
    for file in inputs.files:
        text = inputs.root.read(file).decode(errors="replace").replace("\0", "")
        is_manifest = (
            re.search(r"^\W*(apiVersion|kind|resources)\b", text, re.MULTILINE) and "values" not in file
        )
        if not file.lower().endswith(".md") and ("secret" in text.lower() or not is_manifest):
            yield re.sub(r"\{\{.*?\}\}", " ", text)


def _words_of_values(texts: Iterable[str]) -> set[str]:
    """Return the words that must be masked in an error message, because they could be secret.

    The words come from the value of each `key: value` or `key=value` line in `texts`, and from the base64
    encoding of that value.
    """
    lines = (line for text in texts for line in text.splitlines() if not line.lstrip().startswith("#"))
    without_keys = (_KEY.sub("", line).strip().strip("\"',") for line in lines)
    values = [value for value in without_keys if not value.endswith((".yaml", ".yml", ".json"))]
    parts = {*values, *(part for value in values for part in re.split(r"""[\s"',:={}\[\]]+""", value))}
    encoded = (base64.b64encode(part.encode()).decode() for part in parts)
    return {word for part in (*parts, *encoded) for word in _WORD.findall(part)}
