"""The files that a build reads. It runs on a copy of them, and so can neither reach nor change any other."""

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
_ENCRYPTED = b"ENC[AES256_GCM,data:"
_TEXTS = (".yaml", ".yml", ".json", ".tpl", ".env", ".lock", "kustomization")
_BASES = ("resources", "bases", "components")


class Inputs:
    """Paths are from the root of the git repository, where a base may lie outside REPO."""

    def __init__(self, root: Tree, ignored: Callable[[str], bool], shown: Callable[[str], str]) -> None:
        self.root = root
        self.shown = shown  # a path as the user knows it
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._ignored = ignored

    def add(self, path: str) -> bool:
        """Adds a file or a folder, and all that it names. False if there is no such thing."""
        if path in self.folders:
            return True
        found = [path] if path in self.root.kinds else self._below(path)
        for file in found:
            if self.root.kinds[file] == FILE:
                self.files.add(file)
            elif (
                file == path
                or file.lower().endswith((".yaml", ".yml", ".json", ".tpl"))
                or "." not in posixpath.basename(file)
            ):
                what = (
                    "symbolic links are not followed"
                    if self.root.kinds[file] == LINK
                    else "submodules are not read"
                )
                raise Failure("path", f"{what}; copy the files in", Location(self.shown(file)))
        if found and path not in self.root.kinds:
            self.folders.add(path)
            self._follow(path)
        return bool(found)

    @property
    def digest(self) -> str:
        listing = "\0".join(f"{file}\0{self.root.blob_id(file)}" for file in sorted(self.files))
        return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()

    def copy_to(self, folder: Path) -> None:
        for file in self.files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            content = self.root.read(file)
            if _ENCRYPTED in content:
                message = (
                    "this is encrypted with SOPS, and a build would apply the ciphertext; "
                    "keep it out of the folder, or list it in .sourceignore"
                )
                raise Failure("encrypted", message, Location(self.shown(file)))
            # Of a file in UTF-16, kustomize silently reads only the first document.
            if file.lower().endswith(_TEXTS) and json.detect_encoding(content) in ("utf-16", "utf-32"):
                content = decode(self.shown(file), content).encode()
            (folder / file).write_bytes(content)

    def check(self, complaint: str) -> None:
        """Raises our own reader's word, with its line, for a file that a program may have stumbled on."""
        for file in sorted(self.files):
            suspect = posixpath.basename(file) in complaint or "yaml: " in complaint
            if suspect and file.lower().endswith((".yaml", ".yml")) and b"{{" not in self.root.read(file):
                read_documents(self.shown(file), self.root.read(file))

    def body_of(self, file: str) -> Any:
        """None for one that cannot be read: the program has its own word for that."""
        with suppress(Failure):
            return next((each.body for each in read_documents(file, self.root.read(file))), None)
        return None

    def _below(self, folder: str) -> list[str]:
        prefix = "" if folder == "." else f"{folder}/"
        return [file for file in self.root.kinds if file.startswith(prefix) and not self._ignored(file)]

    def _follow(self, folder: str) -> None:
        for name in (*KUSTOMIZATIONS, CHART):
            if (file := within(folder, name)) not in self.files:
                continue
            body = self.body_of(file)
            if name == CHART:
                bases = named = [
                    path.removeprefix("file://")
                    for path in repositories_of(body)
                    if path.startswith("file://")
                ]
            else:  # any text in a kustomization may be a path
                bases = list(texts_in([dig(body, field) for field in _BASES]))
                named = [text.rpartition("=")[2] for text in texts_in(body) if 0 < len(text) < 1000]
            for base in bases:
                if (
                    base.lower().startswith(("/", "file:", "git::"))
                    or within(folder, base).split("/")[0] == ".."
                ):
                    message = f"{base} is outside the repository; copy it in, and name it by a relative path"
                    raise Failure("path", message, Location(self.shown(file)))
            for text in named:
                # A lone dot or slash is more likely a setting than the way to everything.
                if text in bases or text.strip("./"):
                    self.add(within(folder, text))


def within(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def repositories_of(chart: Any) -> list[str]:
    return [str(each.get("repository") or "") for _, each in items_of(dig(chart, "dependencies"))]
