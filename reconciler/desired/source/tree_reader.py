"""One tree's documents: its manifests, what its units build to, and the files that our kinds name."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from reconciler.api.documents import Document, attachments_of
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding
from reconciler.desired.source import file_selection
from reconciler.desired.source.builds.builder import Builder, Built
from reconciler.desired.source.file_reader import read_documents
from reconciler.desired.source.git import FILE, LINK
from reconciler.desired.source.sourceignore import Ignored
from reconciler.desired.source.trees import Tree, WorkingTree

_SKIP = b"+argocd:skip-file-rendering"


@dataclass
class Reading:
    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    attachments: dict[str, tuple[Document, ...]] = field(default_factory=dict)
    units: dict[str, bool] = field(default_factory=dict)
    uncommitted: bool = False


class Reader:
    """Parses a file again only if its content has changed."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, str], list[Document]] = {}
        self._built: dict[str, Built] = {}
        self._chosen: tuple[object, file_selection.Selection] | None = None

    def read(self, tree: Tree, paths: Sequence[str], configs: Collection[str], namespace: str) -> Reading:
        root, prefix = tree.top
        ignored, reading, parsed = Ignored(root), Reading(), {}
        chosen = self._select(tree, paths, configs, ignored)
        builder = Builder(root, prefix, ignored, namespace, self._built)
        by_file: dict[str, list[Document]] = {}
        failures: dict[str, Finding] = {}

        def parse(files: Iterable[str]) -> None:
            for file in files:
                try:
                    blob = (file, tree.blob_id(file))
                    by_file[file] = parsed[blob] = self._parsed.get(blob) or _documents(file, tree.read(file))
                except Failure as failure:
                    failures[file] = failure.finding

        built = builder.kustomizations(chosen.kustomizations)
        parse(file for file in chosen.manifests if prefix + file not in builder.read)
        declared = [
            each for documents in (built, *by_file.values()) for each in documents if not each.is_plain
        ]
        built += builder.charts(declared, chosen.charts)
        named = {
            path for each in (*declared, *built) if not each.is_plain for path in attachments_of(each.body)
        }
        parse(sorted(path for path in named - by_file.keys() if tree.kinds.get(path) == FILE))
        self._parsed, self._built = parsed, builder.built

        plain = (file for file in by_file if file not in named and prefix + file not in builder.read)
        reading.documents = [each for file in plain for each in by_file[file]] + built
        reading.attachments = {file: tuple(by_file[file]) for file in named & by_file.keys()}
        reading.findings = [
            each for file, each in failures.items() if file in named or prefix + file not in builder.read
        ]
        reading.findings += builder.findings
        reading.units = {file: file in builder.alone for file in (*chosen.kustomizations, *chosen.charts)}
        if isinstance(tree, WorkingTree):
            read = {*chosen.manifests, *named, *configs}
            reading.uncommitted = any(
                each.rule == "limit" for each in reading.findings
            ) or _differs(  # too large to compare
                tree,
                paths,
                configs,
                chosen,
                {prefix + file for file in read} | builder.read,
                builder.folders,
                ignored,
            )
        return reading

    def _select(
        self, tree: Tree, paths: Sequence[str], configs: Collection[str], ignored: Ignored
    ) -> file_selection.Selection:
        """Most commits only edit files."""
        root, prefix = tree.top
        links = [tree.link_target(file) for file, kind in tree.kinds.items() if kind == LINK]
        basis = (tree.kinds, paths, configs, links, [(file, root.blob_id(file)) for file in ignored.files])
        if self._chosen is None or self._chosen[0] != basis:
            self._chosen = (
                basis,
                file_selection.select(tree, paths, configs, lambda file: ignored(prefix + file)),
            )
        return self._chosen[1]


def _documents(file: str, content: bytes) -> list[Document]:
    marked = _SKIP in content and any(
        row.lstrip(b"\xef\xbb\xbf# ").strip() == _SKIP for row in content.splitlines()
    )
    return [] if marked else read_documents(file, content)


def _differs(
    tree: WorkingTree,
    paths: Sequence[str],
    configs: Collection[str],
    chosen: file_selection.Selection,
    files: set[str],
    folders: Collection[str],
    ignored: Ignored,
) -> bool:
    """Whether the commit would have given anything else."""
    (root, prefix), head = tree.top, tree.head()
    if head is None:
        return True
    top, _ = head.top
    try:
        if file_selection.select(head, paths, configs, lambda file: ignored(prefix + file)) != chosen:
            return True
        files = files | {*ignored.files, *Ignored(top).files}
    except Failure:
        return True
    built_from = tuple("" if folder == "." else f"{folder}/" for folder in folders)
    files |= {
        file
        for file, kind in top.kinds.items()
        if kind == FILE and file.startswith(built_from) and not ignored(file)
    }
    present = files & root.kinds.keys()
    return present != files & top.kinds.keys() or not root.matches(top, present)
