"""Collects the files that a Kustomize or Helm build needs.

The build runs on a temporary copy of these files, so the build does not see or change the rest of the
repository.
"""

import hashlib
import json
import posixpath
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.core.objects import dig, items_of, texts_in
from reconciler.desired.source.file_reader import decode, read_documents
from reconciler.desired.source.git import FILE, LINK
from reconciler.desired.source.trees import Tree

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
CHART = "Chart.yaml"
_SOPS_MARKER = b"ENC[AES256_GCM,data:"
_TEXT_SUFFIXES = (".yaml", ".yml", ".json", ".tpl", ".env", ".lock", "kustomization")
_BASE_FIELDS = ("resources", "bases", "components")


class BuildInputs:
    """The files that one Kustomize or Helm build needs.

    Paths are relative to the root of the git repository, because a Kustomize base can be outside the folder
    that the REPO argument names.
    """

    def __init__(
        self, root: Tree, ignored: Callable[[str], bool], display_path: Callable[[str], str]
    ) -> None:
        self.root = root
        self.display_path = display_path  # makes a path relative to REPO, for messages
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._ignored = ignored

    def add(self, path: str) -> bool:
        """Add a file or a folder to the build's inputs. Return False if `path` does not exist.

        For a folder, also add the files that the folder's kustomization or Chart.yaml refers to.
        """
        if path in self.folders:
            return True
        found = [path] if path in self.root.kinds else self._files_under(path)
        for file in found:
            if self.root.kinds[file] == FILE:
                self.files.add(file)
            elif file == path or _may_contain_manifests(file):
                if self.root.kinds[file] == LINK:
                    message = "symbolic links are not followed; replace the link with a copy of its target"
                else:
                    message = "submodules are not read; replace the submodule with a copy of its files"
                raise Failure("path", message, Location(self.display_path(file)))
        if found and path not in self.root.kinds:
            self.folders.add(path)
            self._add_references(path)
        return bool(found)

    @property
    def digest(self) -> str:
        """A hash of the paths and contents of all input files."""
        listing = "\0".join(f"{file}\0{self.root.blob_id(file)}" for file in sorted(self.files))
        return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()

    def copy_to(self, folder: Path) -> None:
        """Write the input files into `folder`. Raise a Failure if an input file is encrypted."""
        for file in self.files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            content = self.root.read(file)
            if _SOPS_MARKER in content:
                message = (
                    "this file is encrypted with SOPS, and the reconciler cannot decrypt it; "
                    "move the file out of the Kustomize or chart folder, or list it in .sourceignore"
                )
                raise Failure("encrypted", message, Location(self.display_path(file)))
            # kustomize silently reads only the first document of a UTF-16 file, so convert it to UTF-8.
            # Other files are copied unchanged, because a generator may put their bytes in a ConfigMap.
            if file.lower().endswith(_TEXT_SUFFIXES) and json.detect_encoding(content) in (
                "utf-16",
                "utf-32",
            ):
                content = decode(self.display_path(file), content).encode()
            (folder / file).write_bytes(content)

    def check_syntax(self, stderr: str) -> None:
        """After a failed build, raise a Failure if an input file has invalid YAML.

        `stderr` is the build's error output. That output decides which files are checked. The Failure is more
        useful than that output, because the Failure names the file and the line.
        """
        for file in sorted(self.files):
            suspect = posixpath.basename(file) in stderr or "yaml: " in stderr
            if suspect and file.lower().endswith((".yaml", ".yml")) and b"{{" not in self.root.read(file):
                read_documents(self.display_path(file), self.root.read(file))

    def body_of(self, file: str) -> Any:
        """Return the first YAML document in `file`, or None if the file cannot be parsed.

        A parse error is not raised here, because kustomize or helm reports the error later.
        """
        with suppress(Failure):
            return next((document.body for document in read_documents(file, self.root.read(file))), None)
        return None

    def _files_under(self, folder: str) -> list[str]:
        prefix = "" if folder == "." else f"{folder}/"
        return [file for file in self.root.kinds if file.startswith(prefix) and not self._ignored(file)]

    def _add_references(self, folder: str) -> None:
        """Add the files and folders that the folder's kustomization or Chart.yaml refers to."""
        for name in (*KUSTOMIZATIONS, CHART):
            file = join_path(folder, name)
            if file not in self.files:
                continue
            body = self.body_of(file)
            if name == CHART:
                bases = candidates = local_dependencies(body)
            else:  # Any string in a kustomization may be a path.
                bases = list(texts_in([dig(body, field) for field in _BASE_FIELDS]))
                candidates = [text.rpartition("=")[2] for text in texts_in(body) if 0 < len(text) < 1000]
            for base in bases:
                is_absolute = base.lower().startswith(("/", "file:", "git::"))
                if is_absolute or join_path(folder, base).split("/")[0] == "..":
                    fix = "copy that file or folder into the repository, and refer to it by a relative path"
                    raise Failure(
                        "path", f"{base} is outside the repository; {fix}", Location(self.display_path(file))
                    )
            for text in candidates:
                # A string of only dots and slashes is more likely a setting than a path to a parent folder.
                if text in bases or text.strip("./"):
                    self.add(join_path(folder, text))


def _may_contain_manifests(path: str) -> bool:
    """Return whether the name of a symbolic link or a submodule suggests that it contains manifests.

    The result is true for YAML, JSON and `.tpl` files, and for a name without a dot, which is probably a
    folder.
    """
    return path.lower().endswith((".yaml", ".yml", ".json", ".tpl")) or "." not in posixpath.basename(path)


def join_path(folder: str, path: str) -> str:
    """Join two paths and normalize the result."""
    return posixpath.normpath(posixpath.join(folder, path))


def dependency_repositories(chart: Any) -> list[str]:
    """Return the `repository` of each dependency in a Chart.yaml."""
    return [str(dependency.get("repository") or "") for _, dependency in items_of(dig(chart, "dependencies"))]


def local_dependencies(chart: Any) -> list[str]:
    """Return the paths of the `file://` dependencies in a Chart.yaml."""
    urls = dependency_repositories(chart)
    return [url.removeprefix("file://") for url in urls if url.startswith("file://")]
