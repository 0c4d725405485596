"""Objects as YAML that kubectl, Kustomize and every YAML dialect read alike."""

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from reconciler.source.scalars import resolve
from reconciler.spec.objects import Json

# Numbers, dates, times, `=` and `<<` all start otherwise, in whichever dialect.
_WORD_START = re.compile("[A-Za-z/]")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style: str | None
        if "\n" in text:
            style = '"' if re.search("[\x85\u2028\u2029\ufeff]", text) else "|"
        else:
            style = None if _WORD_START.match(text) and resolve(text) == text and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def dumps(bodies: Iterable[Json]) -> str:
    yaml = YAML(typ="safe")
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**30
    stream = io.StringIO()
    for body in bodies:
        stream.write("---\n")
        yaml.dump(body, stream)
    return stream.getvalue()
