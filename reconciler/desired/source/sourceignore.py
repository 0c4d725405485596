"""`.sourceignore`: gitignore's syntax, in any folder from the repository's root down."""

import posixpath
from collections.abc import Iterator

from pathspec import GitIgnoreSpec

from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.file_reader import decode
from reconciler.desired.source.git import FILE
from reconciler.desired.source.trees import Tree

NAME = ".sourceignore"
# Other tools' settings that are not hidden. Unlike in Flux, a pattern of your own does not turn these off.
_USUAL = GitIgnoreSpec.from_lines(
    ["appveyor.yml", "cloudbuild.yaml", "codeship-services.yml", "codeship-steps.yml"]
)


class Ignored:
    def __init__(self, root: Tree) -> None:
        self.files = sorted(
            path
            for path, kind in root.kinds.items()
            if path.endswith(NAME) and kind == FILE and posixpath.basename(path) == NAME
        )
        self._specs = {posixpath.dirname(path): _spec(path, root.read(path)) for path in self.files}

    def __call__(self, path: str) -> bool:
        """The last pattern that matches decides, and a deeper file comes later."""
        ignored = _USUAL.match_file(path)
        for folder in _folders_above(path) if self._specs else ():
            if spec := self._specs.get(folder):
                verdict = spec.check_file(path.removeprefix(f"{folder}/") if folder else path).include
                ignored = ignored if verdict is None else verdict
        return ignored


def _spec(path: str, content: bytes) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(decode(path, content).split("\n"))
    except ValueError:
        raise Failure(
            "syntax", "a pattern here is not valid; write it as in .gitignore", Location(path)
        ) from None


def _folders_above(path: str) -> Iterator[str]:
    steps = path.split("/")[:-1]
    return ("/".join(steps[:depth]) for depth in range(len(steps) + 1))
