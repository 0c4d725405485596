"""REPO and its options, read as a Revision."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from reconciler.source import selection, urls
from reconciler.source.files import check_size, read_documents
from reconciler.source.git import FILE, Git, Mirror, identity_of
from reconciler.source.trees import CommitTree, Tree, WorkingTree
from reconciler.spec import validation
from reconciler.spec.documents import Document, Revision, attachments_of
from reconciler.spec.findings import Failure, Finding, Location
from reconciler.spec.inventory import Origin
from reconciler.spec.kinds import Config


@dataclass(frozen=True)
class Request:
    """What the command line says about the source."""

    repo: str = "."
    rev: str | None = None
    paths: tuple[str, ...] = ()
    config: str | None = None
    name: str | None = None


class Repository:
    def __init__(self, request: Request) -> None:
        for option, values in (("REPO", [request.repo]), ("--rev", [request.rev]), ("--path", request.paths)):
            if (
                "" in values
            ):  # most often a variable that is not set; the default could prune the wrong things
                raise Failure("usage", f"{option} is empty; give it a value, or leave it out")
        self.request = request
        self._parsed: dict[tuple[str, str], list[Document]] = {}
        self._mirror: Mirror | None = None
        self._identity = ""  # of a URL
        self.folder: Path | None = Path(request.repo).resolve()
        if urls.is_url(request.repo) and not Path(request.repo).is_dir():
            self.folder, self._mirror = None, Mirror(request.repo)

    def __str__(self) -> str:
        return urls.redact(self.request.repo)

    def read(self) -> Revision:
        """Blocks on git and the disk. A file that does not parse is a finding; anything else is raised."""
        tree, identity, prefix = self._open()
        config_file, config, config_document = self._config(tree)
        paths = self._paths(tree, config, config_document)
        selection.refuse_unreadable(tree, paths)
        configs = {selection.CONFIG_FILE, config_file}
        files = selection.manifests(tree, paths, configs)
        documents, findings, attachments = self._parse(tree, files)

        uncommitted = False
        if isinstance(tree, WorkingTree):
            head = tree.head()
            others = {config_file, *attachments}
            read = sorted({*files, *(others & tree.kinds.keys())})
            uncommitted = (
                head is None
                or any(finding.rule == "limit" for finding in findings)  # too large to compare
                or read != sorted({*selection.manifests(head, paths, configs), *(others & head.kinds.keys())})
                or not tree.matches(head, read)
            )
        origin = Origin(
            repository=identity, paths=tuple(sorted({posixpath.normpath(prefix + p) for p in paths}))
        )
        return Revision(
            origin, tree.commit, uncommitted, config, tuple(documents), tuple(findings), attachments
        )

    def may_be(self, origin: Origin) -> bool:
        """Whether this is the source that an inventory records, as far as can be told without reading it."""
        if self.folder is None:
            identity, prefix = identity_of(self.request.repo, Path()), ""
        elif self.folder.is_dir() and (git := Git.enclosing(self.folder)):
            identity, prefix = git.identity(), git.prefix
        else:
            identity, prefix = str(self.folder), ""
        paths = {posixpath.normpath(prefix + path) for path in self.request.paths}
        return identity == origin.repository and paths <= set(origin.paths)

    def _open(self) -> tuple[Tree, str, str]:
        """The files, the repository's identity, and REPO's path within it."""
        rev = self.request.rev
        if self._mirror:
            tree = self._commit_tree(self._mirror, self._mirror.fetch(rev))
            self._identity = self._identity or identity_of(self.request.repo, Path())
            return tree, self._identity, ""
        assert self.folder
        if not self.folder.is_dir():
            fix = "name its folder, and the file with --path" if self.folder.exists() else "check the path"
            raise Failure("path", f"{self} is neither a folder nor a git URL; {fix}")
        git = Git.enclosing(self.folder)
        if git is None:
            if rev:
                raise Failure(
                    "revision", f"{self} is not a git repository, so it has no {rev}; leave out --rev"
                )
            return WorkingTree(self.folder, None), str(self.folder), ""
        if rev or git.is_bare:
            return self._commit_tree(git, git.commit(rev or "HEAD")), git.identity(), git.prefix
        return WorkingTree(self.folder, git), git.identity(), git.prefix

    def _commit_tree(self, git: Git, commit: str | None) -> CommitTree:
        if commit is None:
            rev = self.request.rev or "HEAD"
            raise Failure("revision", f"{self} has no branch, tag or commit named {rev}; check --rev")
        return CommitTree(git, commit)

    def _config(self, tree: Tree) -> tuple[str, Config, Document]:
        file = self.request.config or selection.CONFIG_FILE
        if Path(file).is_absolute():
            check_size(file, Path(file).stat().st_size)
            documents = read_documents(file, Path(file).read_bytes())
            if self.folder and Path(file).resolve().is_relative_to(self.folder):
                file = Path(file).resolve().relative_to(self.folder).as_posix()
        elif tree.kinds.get(file := selection.inside(file)) == FILE:
            documents = read_documents(file, tree.read(file))
        elif self.request.config or file in tree.kinds:
            raise Failure("path", f"{self} has no regular file {file}; check --config")
        else:
            documents = []
        if len(documents) > 1:
            raise Failure("schema", "a second document; keep the settings in one", documents[1].source)
        document = documents[0] if documents else Document({}, Location(file))
        config = _valid_config(document)
        if self.request.name is not None:
            named = _valid_config(Document({"name": self.request.name}, Location("--name")))
            config = config.model_copy(update={"name": named.name})
        return file, config, document

    def _paths(self, tree: Tree, config: Config, document: Document) -> tuple[str, ...]:
        named: list[tuple[str, Location | None]] = [(path, None) for path in self.request.paths]
        named = named or [(path, document.at("paths", i)) for i, path in enumerate(config.paths or [])]
        for path, source in named:
            if not selection.exists(tree, selection.inside(path, source)):
                at = f" at {self.request.rev}" if self.request.rev else ""
                raise Failure("path", f"{self} has no files under {path}{at}; check the path", source)
        return tuple(selection.inside(path) for path, _ in named) or selection.default_paths(tree)

    def _parse(
        self, tree: Tree, files: list[str]
    ) -> tuple[list[Document], list[Finding], dict[str, tuple[Document, ...]]]:
        parsed, findings = {}, []

        def parse(files: Iterable[str]) -> None:
            for file in files:
                try:
                    blob = (file, tree.blob_id(file))
                    parsed[blob] = self._parsed.get(blob) or read_documents(file, tree.read(file))
                except Failure as failure:
                    findings.append(failure.finding)

        parse(files)
        named = {
            path for documents in parsed.values() for each in documents for path in attachments_of(each.body)
        }
        parse(sorted(path for path in named - {*files} if tree.kinds.get(path) == FILE))
        self._parsed = parsed
        manifests = [
            each for (file, _), documents in parsed.items() if file not in named for each in documents
        ]
        return (
            manifests,
            findings,
            {file: tuple(documents) for (file, _), documents in parsed.items() if file in named},
        )


def _valid_config(document: Document) -> Config:
    config = validation.parse(Config, document)
    if isinstance(config, list):
        raise Failure(config[0].rule, config[0].message, config[0].source)
    return config
