"""The files of a repository at one moment: a commit, or a folder as it stands."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from reconciler.source.files import check_size
from reconciler.source.git import FILE, LINK, SUBMODULE, Git


class Tree(Protocol):
    commit: str | None
    kinds: Mapping[str, str]  # FILE, LINK or SUBMODULE, by path

    def blob_id(self, path: str) -> str: ...

    def read(self, path: str) -> bytes: ...

    def link_target(self, path: str) -> str: ...


class CommitTree:
    def __init__(self, repository: Git, commit: str) -> None:
        self._repository = repository
        self._blobs = repository.tree(commit)
        self.commit: str | None = commit
        self.kinds: Mapping[str, str] = {path: blob.kind for path, blob in self._blobs.items()}

    def blob_id(self, path: str) -> str:
        return self._blobs[path].id

    def read(self, path: str) -> bytes:
        check_size(path, self._blobs[path].size)
        return self._repository.read(self._blobs[path].id)

    def link_target(self, path: str) -> str:
        return os.fsdecode(self.read(path))


class WorkingTree:
    """Reads each file once, so that what is parsed is what is compared with the commit."""

    def __init__(self, folder: Path, repository: Git | None) -> None:
        self._folder = folder
        self._repository = repository
        self._contents: dict[str, bytes] = {}
        self.commit = repository.commit("HEAD") if repository else None
        paths = repository.working_files() if repository else _walk(folder)
        self.kinds: Mapping[str, str] = {path: kind for path in paths if (kind := _kind(folder / path))}

    def blob_id(self, path: str) -> str:
        content = self.read(path)
        return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()

    def read(self, path: str) -> bytes:
        if path not in self._contents:
            check_size(path, (self._folder / path).stat().st_size)
            self._contents[path] = (self._folder / path).read_bytes()
        return self._contents[path]

    def link_target(self, path: str) -> str:
        return str((self._folder / path).readlink())

    def head(self) -> CommitTree | None:
        return CommitTree(self._repository, self.commit) if self._repository and self.commit else None

    def matches(self, head: CommitTree, paths: Collection[str]) -> bool:
        assert self._repository
        return all(
            head.blob_id(path) == self.blob_id(path)
            or head.blob_id(path) == self._repository.id_if_added(path, self.read(path))
            for path in paths
        )


def _kind(path: Path) -> str | None:
    if path.is_symlink():
        return LINK
    if path.is_dir():  # git lists a folder only where it is a repository of its own
        return SUBMODULE
    return FILE if path.is_file() else None


def _walk(folder: Path) -> Iterator[str]:
    def refuse(failure: OSError) -> None:
        raise failure  # an unreadable folder is not an empty one

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name != ".git"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files + links)
