"""Writes objects as YAML that has the same meaning for kubectl, Kustomize, and YAML 1.1 and 1.2 parsers.

The ruamel.yaml library writes the text. This module calls the library's low-level event API, because that API
is faster, never produces YAML anchors, and lets the caller choose which strings are quoted.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.core.objects import Json
from reconciler.desired.source.yaml_scalars import resolve

# In every YAML version, numbers, dates, times, `=` and `<<` start with some other character.
_WORD_START = re.compile("[A-Za-z/]")
# Characters that need an escape, which a block scalar does not have: control characters other than the
# line feed, the Unicode line separators, the byte order mark, surrogates and noncharacters.
_NEEDS_ESCAPE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff\ufffe\uffff]")
_NEVER_WRAP = 2**30
_STRING_TAG = "tag:yaml.org,2002:str"
_TAG_NOT_WRITTEN = (True, True, True)  # an event's `implicit`, for each style of scalar


def dumps(bodies: Iterable[Json]) -> str:
    """Return the objects as a YAML stream, in which each document starts with `---`."""
    return _write(bodies, explicit_start=True)


def dump_lines(value: Any) -> list[str]:
    """Format one mapping or list as YAML, and return the lines.

    Reports use this function to show the value of a field or an object.
    """
    return _write([value], explicit_start=False).rstrip("\n").split("\n")


def _write(documents: Iterable[Any], *, explicit_start: bool) -> str:
    # The import is slow, and most runs write no YAML.
    from ruamel.yaml import YAML, events
    from ruamel.yaml.tag import Tag

    def node_events(value: Any) -> Iterator[events.Event]:
        if isinstance(value, dict):
            yield events.MappingStartEvent(anchor=None, tag=None, implicit=True)
            for key, item in value.items():
                yield from node_events(key)
                yield from node_events(item)
            yield events.MappingEndEvent()
        elif isinstance(value, list | tuple):
            yield events.SequenceStartEvent(anchor=None, tag=None, implicit=True)
            for item in value:
                yield from node_events(item)
            yield events.SequenceEndEvent()
        else:
            text, style = _text_and_style(value)
            tag = None if text else Tag(suffix=_STRING_TAG)  # The emitter needs a tag on an empty string.
            yield events.ScalarEvent(None, tag, _TAG_NOT_WRITTEN, text, style=style)

    def stream_events() -> Iterator[events.Event]:
        yield events.StreamStartEvent()
        for document in documents:
            yield events.DocumentStartEvent(explicit=explicit_start)
            yield from node_events(document)
            yield events.DocumentEndEvent()
        yield events.StreamEndEvent()

    writer = YAML(typ="safe", pure=True)
    writer.width = _NEVER_WRAP
    output = io.StringIO()
    writer.emit(stream_events(), output)
    return output.getvalue()


def _text_and_style(value: Any) -> tuple[str, str | None]:
    """Return the text of a YAML scalar, and the style in which to write it.

    The style is `|` for a block of lines, or `"` for double quotes. The style None means that the text is
    quoted only if YAML syntax requires quotes.
    """
    if isinstance(value, float) and "." not in repr(value):
        return repr(value).replace("e", ".0e"), None  # YAML 1.1 reads 1e-07 as a string.
    if not isinstance(value, str):
        return json.dumps(value), None
    if "\n" in value:
        return value, '"' if _NEEDS_ESCAPE.search(value) else "|"
    is_plain_word = _WORD_START.match(value) and resolve(value) == value and value.isprintable()
    return value, None if is_plain_word else '"'
