"""Finds Argo CD's comment that marks a file as one to skip."""

import re
from collections.abc import Iterator

from yaml import CBaseLoader, ScalarToken, YAMLError, scan

_MARKER = "+argocd:skip-file-rendering"
_MARKER_LINE = re.compile(rf"^[# ]*+[ \t]*({re.escape(_MARKER)})[ \t]*$", re.MULTILINE)
_BLOCK_SCALAR_HEADER = re.compile(r"(^|\s)[|>][-+0-9]{0,2}\s*(#.*)?$", re.MULTILINE)


def has_skip_marker(content: bytes) -> bool:
    """Return whether a file has the marker on a line of its own that is not a part of a longer value.

    A ConfigMap may embed a file that has the marker. Skipping the ConfigMap's own file would prune it.
    """
    if _MARKER.encode() not in content:
        return False
    text = "\n".join(line.decode(errors="replace").lstrip("\ufeff") for line in content.splitlines())
    markers = list(_MARKER_LINE.finditer(text))
    try:
        values = list(_scalar_spans(text)) if markers else []
    except YAMLError:
        # A skipped file does not have to be YAML. Only an indented line can be in a block scalar.
        return any(
            not (marker[0].startswith(" ") and _BLOCK_SCALAR_HEADER.search(text, 0, marker.start()))
            for marker in markers
        )
    return any(not any(start < marker.start(1) < end for start, end in values) for marker in markers)


def _scalar_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each YAML scalar that contains the marker."""
    for token in scan(text, CBaseLoader):
        if isinstance(token, ScalarToken) and _MARKER in token.value:
            yield token.start_mark.index, token.end_mark.index
