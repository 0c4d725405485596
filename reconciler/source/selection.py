"""Which of a repository's files are manifests."""

import posixpath
from collections.abc import Collection, Sequence

from reconciler.source.git import FILE, LINK, SUBMODULE
from reconciler.source.trees import Tree
from reconciler.spec.findings import Failure, Location

CONFIG_FILE = "reconciler.yaml"
CONVENTIONAL_PATHS = ("desired-state", "policies")

_SUFFIXES = (".yaml", ".yml", ".json")
_BUILDS = {
    "kustomization.yaml": "kustomize build",
    "kustomization.yml": "kustomize build",
    "Kustomization": "kustomize build",
    "Chart.yaml": "helm template",
}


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


def candidates(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Every entry under the paths, hidden ones aside."""
    return sorted(file for file in tree.kinds if any(_is_visible(file, path) for path in paths))


def manifests(tree: Tree, paths: Sequence[str], configs: Collection[str]) -> list[str]:
    return [
        file
        for file in candidates(tree, paths)
        if tree.kinds[file] == FILE
        and (file.lower().endswith(_SUFFIXES) or file in paths)
        and file not in configs
    ]


def refuse_unreadable(tree: Tree, paths: Sequence[str]) -> None:
    """To pass over something that may hold manifests would be to prune them."""
    for file in candidates(tree, paths):
        where = Location(file)
        if tree.kinds[file] == SUBMODULE:
            raise Failure("path", "submodules are not read; copy its files in, or narrow --path", where)
        if tree.kinds[file] == LINK and not _is_harmless_link(tree, file):
            raise Failure(
                "path", "symbolic links are not followed; copy the files in, or narrow --path", where
            )
        if command := _BUILDS.get(posixpath.basename(file)):
            message = f"this folder needs `{command}`, which is not run; commit its output, or narrow --path"
            raise Failure("unsupported", message, where)


def _is_harmless_link(tree: Tree, file: str) -> bool:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(file), tree.link_target(file)))
    return tree.kinds.get(target) == FILE and not file.lower().endswith(_SUFFIXES)


def _is_under(file: str, path: str) -> bool:
    return path in (".", file) or file.startswith(path + "/")


def _is_visible(file: str, path: str) -> bool:
    below = "/" + file if path == "." else file[len(path) :]
    return _is_under(file, path) and "/." not in below
