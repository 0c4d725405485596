"""Which of a repository's files are manifests, and which of its folders have to be built."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.builds.inputs import CHART, KUSTOMIZATIONS
from reconciler.desired.source.git import FILE, LINK, SUBMODULE
from reconciler.desired.source.trees import Tree

CONFIG_FILE = "reconciler.yaml"
CONVENTIONAL_PATHS = ("desired-state", "policies")
_SUFFIXES = (".yaml", ".yml", ".json")


class Selection(NamedTuple):
    manifests: list[str]
    kustomizations: list[str]
    charts: list[str]  # each one's Chart.yaml


def inside(path: str, source: Location | None = None) -> str:
    """A path in its normal form, if it stays inside the repository."""
    normal = posixpath.normpath(path)
    if posixpath.isabs(normal) or normal.split("/")[0] == "..":
        raise Failure("path", f"{path} is outside the repository; give a path from its root", source)
    return normal


def exists(tree: Tree, path: str) -> bool:
    return path == "." or any(_is_under(file, path) for file in tree.kinds)


def default_paths(tree: Tree) -> tuple[str, ...]:
    return CONVENTIONAL_PATHS if any(exists(tree, path) for path in CONVENTIONAL_PATHS) else (".",)


def select(
    tree: Tree, paths: Sequence[str], configs: Collection[str], ignored: Callable[[str], bool]
) -> Selection:
    """A folder with a kustomization or a chart is one unit, and is not entered."""
    visible = sorted(file for file in tree.kinds if any(_is_visible(file, path) for path in paths))
    selection, units = Selection([], [], []), set[str]()
    for file in sorted(visible, key=lambda file: (file.count("/"), posixpath.basename(file) == CHART)):
        folder, name = posixpath.split(file)
        if name in (*KUSTOMIZATIONS, CHART) and not ignored(file) and not _is_in(file, units):
            units.add(folder)
            (selection.charts if name == CHART else selection.kustomizations).append(file)
    for file in visible:
        if not (_is_in(file, units) or file in configs or ignored(file)):
            _refuse_unreadable(tree, file)
            if tree.kinds[file] == FILE and (file.lower().endswith(_SUFFIXES) or file in paths):
                selection.manifests.append(file)
    return selection


def _refuse_unreadable(tree: Tree, file: str) -> None:
    """To pass over something that may hold manifests would be to prune them."""
    where, fix = Location(file), "or list it in .sourceignore"
    if tree.kinds[file] == SUBMODULE:
        raise Failure("path", f"submodules are not read; copy its files in, {fix}", where)
    if tree.kinds[file] == LINK and not _is_harmless_link(tree, file):
        raise Failure("path", f"symbolic links are not followed; copy the files in, {fix}", where)
    if file.endswith(".jsonnet"):
        raise Failure(
            "unsupported", f"Jsonnet is not run; commit its output, {fix.replace('or', 'and', 1)}", where
        )


def _is_in(file: str, folders: Collection[str]) -> bool:
    steps = file.split("/") if folders else []
    return any("/".join(steps[:depth]) in folders for depth in range(len(steps)))


def _is_harmless_link(tree: Tree, file: str) -> bool:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(file), tree.link_target(file)))
    return tree.kinds.get(target) == FILE and not file.lower().endswith(_SUFFIXES)


def _is_under(file: str, path: str) -> bool:
    return path in (".", file) or file.startswith(path + "/")


def _is_visible(file: str, path: str) -> bool:
    below = "/" + file if path == "." else file[len(path) :]
    return _is_under(file, path) and "/." not in below
