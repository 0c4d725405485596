"""Builds a Kustomize folder, and finds the source file of each object in the output."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from reconciler.api.documents import Document
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import dig
from reconciler.desired.source.builds.inputs import KUSTOMIZATIONS, join_path
from reconciler.desired.source.builds.runner import Workspace
from reconciler.desired.source.builds.unstable_fields import render_stable
from reconciler.desired.source.file_reader import read_documents

_ORIGIN_ANNOTATION = "config.kubernetes.io/origin"
_OUR_NAMESPACED_KINDS = ("NPUJob", "HelmChart")


def build(workspace: Workspace, folder: str) -> tuple[list[Document], list[Finding]]:
    """Run `kustomize build` on a folder, and return the resulting documents and the warnings.

    A temporary kustomization includes the folder and sets `buildMetadata: [originAnnotations]`. Kustomize
    then annotates each object with the name of the object's source file.
    """
    inputs = workspace.inputs
    wrapper = workspace.folder / "wrapper"
    wrapper.mkdir()
    kustomization = {
        "resources": [join_path(f"../{workspace.repository.name}", folder)],
        "buildMetadata": ["originAnnotations"],
    }
    (wrapper / "kustomization.yaml").write_text(
        json.dumps(kustomization, ensure_ascii=False), encoding="utf-8"
    )

    def render(env: Mapping[str, str]) -> list[Document]:
        return _parse_output(
            workspace, workspace.run("kustomize", "build", "--enable-helm", wrapper, env=env), wrapper.name
        )

    has_charts = any(
        b"helmChart" in inputs.root.read(file) for file in inputs.files if file.endswith(KUSTOMIZATIONS)
    )
    return render_stable(workspace, render) if has_charts else (render({}), [])


def _parse_output(workspace: Workspace, output: bytes, wrapper: str) -> list[Document]:
    """Parse the output of `kustomize build` into documents.

    Kustomize's annotation `config.kubernetes.io/origin` gives each document's source file. The annotation is
    then removed.
    """
    inputs = workspace.inputs

    @cache
    def originals(file: str) -> list[Document]:
        with suppress(Failure):
            return read_documents(inputs.display_path(file), inputs.root.read(file))
        return []

    documents = []
    for built in read_documents(workspace.source.file, output):
        body, metadata = built.body, built.body["metadata"]
        origin = re.search(
            r"^(?:path|configuredIn): ['\"]?(.*?)['\"]?$",
            metadata.get("annotations", {}).pop(_ORIGIN_ANNOTATION, ""),
            re.MULTILINE,
        )
        if not metadata.get("annotations"):
            metadata.pop("annotations", None)
        if body.get("apiVersion") == well_known.API_VERSION and body.get("kind") not in _OUR_NAMESPACED_KINDS:
            metadata.pop("namespace", None)  # kustomize sets a namespace on every unknown kind.
        file = posixpath.relpath(join_path(wrapper, origin[1]), workspace.repository.name) if origin else ""
        if file not in inputs.files:
            documents.append(Document(body, workspace.source))
            continue
        # An overlay may add a prefix or a suffix to a name, so take the longest name that is a part of it.
        candidates = [
            original
            for original in originals(file)
            if dig(original.body, "kind") == body.get("kind") and _name(original) in _name(built)
        ]
        if candidates:
            original = max(candidates, key=lambda candidate: len(_name(candidate)))
            documents.append(Document(body, original.source, original.line_of))
        else:
            documents.append(Document(body, Location(inputs.display_path(file))))
    return documents


def _name(document: Document) -> str:
    return str(dig(document.body, "metadata", "name"))
