"""Fields that a chart renders differently each time. Each sync would change a generated password."""

import gzip
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from reconciler.api.documents import Document
from reconciler.core import sync_annotations, well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, Location, warning
from reconciler.core.objects import FieldPath, annotations_of, dig, pointer
from reconciler.desired.source.builds.runner import Workshop

_CLOCK = re.compile(rb"\{\{[^}]*\bnow\b")


def pinned(
    workshop: Workshop, render: Callable[[Mapping[str, str]], list[Document]]
) -> tuple[list[Document], list[Finding]]:
    """Renders twice, with these variables. What differs is set only when its object is made."""
    first = render({"TZ": "UTC"})
    if not _reads_the_clock(workshop):
        return first, list(_pin_what_varies(first, render({"TZ": "UTC"}), workshop.source))
    time.sleep(1 - time.time() % 1)
    another_day = "Etc/GMT+12" if time.gmtime().tm_hour < 12 else "Etc/GMT-14"
    return first, list(_pin_what_varies(first, render({"TZ": another_day}), workshop.source))


def _reads_the_clock(workshop: Workshop) -> bool:
    for file in (each for each in workshop.folder.rglob("*") if each.is_file()):
        with suppress(OSError, EOFError):
            if _CLOCK.search(
                gzip.decompress(file.read_bytes()) if file.suffix == ".tgz" else file.read_bytes()
            ):
                return True
    return False


def _pin_what_varies(first: list[Document], second: list[Document], source: Location) -> Iterator[Finding]:
    for one, other in zip(first, second, strict=False):
        paths = list(_differences(one.body, other.body, ()))
        if not paths or not isinstance(dig(one.body, "metadata"), dict):
            continue
        what = f"{one.body.get('kind')} {dig(one.body, 'metadata', 'name')}"
        if ("metadata", "name") in paths and not annotations_of(one.body).get(sync_annotations.HELM_HOOK):
            raise Failure(
                "unstable", f"the chart names {what} anew each time; set its name in the values", source
            )
        pointers = [pointer(path) for path in paths if path != ("metadata", "name")]
        if pointers:
            one.body["metadata"]["annotations"] = {
                **annotations_of(one.body),
                well_known.IGNORE: ",".join(
                    [*sync_annotations.values_of(one.body, well_known.IGNORE), *pointers]
                ),
            }
            fix = "so it is set only when the object is made; give it in the values to manage it"
            yield warning(
                "unstable", f"the chart renders {pointers[0]} of {what} differently each time, {fix}", source
            )


def _differences(one: Any, other: Any, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(one, dict) and isinstance(other, dict) and (one.keys() == other.keys() or len(path) < 2):
        for key in one:
            yield from _differences(one[key], other.get(key), (*path, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif one != other:
        yield path
