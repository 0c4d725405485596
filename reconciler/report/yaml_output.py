"""Objects as YAML that kubectl, Kustomize and every YAML dialect read alike."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from reconciler.core.objects import Json
from reconciler.desired.source.yaml_scalars import resolve

# Numbers, dates, times, `=` and `<<` all start otherwise, in whichever dialect.
_WORD_START = re.compile("[A-Za-z/]")
_SPACE_AT_END = re.compile(r"(?<=\S) +(?=\n)")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _BlockDumper(yaml.SafeDumper):
    """Slower. For one line that ends in a space, the other writes a whole file as an escaped string."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> Any:
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = super().analyze_scalar(_SPACE_AT_END.sub("", scalar)).allow_block
        return analysis


def _text(dumper: _Dumper | _BlockDumper, text: str) -> yaml.ScalarNode:
    style: str | None
    if "\n" in text:
        style = '"' if re.search("[\x85\u2028\u2029\ufeff]", text) else "|"
    else:
        style = None if _WORD_START.match(text) and resolve(text) == text and text.isprintable() else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _text)
_BlockDumper.add_representer(str, _text)


def dumps(bodies: Iterable[Json]) -> str:
    return "".join(
        yaml.dump(
            body,
            Dumper=_BlockDumper if " \\n" in repr(body.get("data")) else _Dumper,
            explicit_start=True,
            sort_keys=False,
            allow_unicode=True,
            width=2**30,
        )
        for body in bodies
    )


def rows(value: Any) -> list[str]:
    """For a person to read."""
    return (
        yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
        .rstrip("\n")
        .split("\n")
    )
