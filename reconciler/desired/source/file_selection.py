"""Selects the files of a repository that are manifests, and the folders that Kustomize or Helm builds."""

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
    """The manifest files to parse, and the kustomizations and charts to build.

    Paths are relative to the folder that the REPO argument names.
    """

    manifests: list[str]
    kustomizations: list[str]
    charts: list[str]  # the Chart.yaml of each chart


def normalize_path(path: str, source: Location | None = None) -> str:
    """Return a normalized path. Raise a Failure if the path leads outside the repository."""
    normal = posixpath.normpath(path)
    if posixpath.isabs(normal) or normal.split("/")[0] == "..":
        raise Failure(
            "path", f"{path} is outside the repository; give a path relative to the repository's root", source
        )
    return normal


def exists(tree: Tree, path: str) -> bool:
    """Return whether `path` is a file or a folder among the repository's files in `tree`."""
    return path == "." or any(_is_under(file, path) for file in tree.kinds)


def default_paths(tree: Tree) -> tuple[str, ...]:
    """Return the folders to search for manifests if neither `--path` nor reconciler.yaml names any."""
    return CONVENTIONAL_PATHS if any(exists(tree, path) for path in CONVENTIONAL_PATHS) else (".",)


def select(
    tree: Tree, paths: Sequence[str], configs: Collection[str], ignored: Callable[[str], bool]
) -> Selection:
    """Return the manifest files, kustomizations and Helm charts under `paths`.

    The files in the folder of a kustomization or chart are not listed as manifests, because that folder is
    built as a whole.
    """
    visible = sorted(file for file in tree.kinds if any(_is_visible(file, path) for path in paths))
    selection = Selection([], [], [])
    build_folders: set[str] = set()
    for file in sorted(visible, key=lambda file: (file.count("/"), posixpath.basename(file) == CHART)):
        folder, name = posixpath.split(file)
        if name in (*KUSTOMIZATIONS, CHART) and not ignored(file) and not _is_in_folders(file, build_folders):
            build_folders.add(folder)
            (selection.charts if name == CHART else selection.kustomizations).append(file)
    for file in visible:
        if not (_is_in_folders(file, build_folders) or file in configs or ignored(file)):
            _refuse_unreadable(tree, file)
            if tree.kinds[file] == FILE and (file.lower().endswith(_SUFFIXES) or file in paths):
                selection.manifests.append(file)
    return selection


def _refuse_unreadable(tree: Tree, file: str) -> None:
    """Raise a Failure if `file` is a submodule, a Jsonnet file, or a symbolic link that could hide manifests.

    The reconciler cannot read these types of file. If they were skipped silently, a sync would prune the
    objects that they declare.
    """
    if tree.kinds[file] == SUBMODULE:
        message = (
            "submodules are not read; "
            "replace the submodule with a copy of its files, or list the submodule in .sourceignore"
        )
        raise Failure("path", message, Location(file))
    if tree.kinds[file] == LINK and not _is_harmless_link(tree, file):
        message = (
            "symbolic links are not followed; "
            "replace the link with a copy of its target, or list the link in .sourceignore"
        )
        raise Failure("path", message, Location(file))
    if file.endswith(".jsonnet"):
        message = (
            "Jsonnet is not supported; "
            "commit the JSON or YAML that this file generates, and list this file in .sourceignore"
        )
        raise Failure("unsupported", message, Location(file))


def _is_in_folders(file: str, folders: Collection[str]) -> bool:
    steps = file.split("/") if folders else []
    return any("/".join(steps[:depth]) in folders for depth in range(len(steps)))


def _is_harmless_link(tree: Tree, file: str) -> bool:
    """Return whether the symbolic link `file` can be skipped without losing a manifest.

    The result is true if the link points to a regular file, and the link's name does not end in `.yaml`,
    `.yml` or `.json`.
    """
    target = posixpath.normpath(posixpath.join(posixpath.dirname(file), tree.link_target(file)))
    return tree.kinds.get(target) == FILE and not file.lower().endswith(_SUFFIXES)


def _is_under(file: str, path: str) -> bool:
    return path in (".", file) or file.startswith(path + "/")


def _is_visible(file: str, path: str) -> bool:
    """Return whether `file` is under `path` and is not hidden.

    A file is hidden if its name, or the name of a folder between `path` and the file, starts with a dot.
    """
    below = "/" + file if path == "." else file[len(path) :]
    return _is_under(file, path) and "/." not in below
