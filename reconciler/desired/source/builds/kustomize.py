"""A Kustomize folder's objects, each traced back to the file that it came from."""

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
from reconciler.desired.source.builds.inputs import KUSTOMIZATIONS, within
from reconciler.desired.source.builds.runner import Workshop
from reconciler.desired.source.builds.unstable_fields import pinned
from reconciler.desired.source.file_reader import read_documents

_ORIGIN = "config.kubernetes.io/origin"
_NAMESPACED = ("NPUJob", "HelmChart")


def build(workshop: Workshop, folder: str) -> tuple[list[Document], list[Finding]]:
    inputs, wrapper = workshop.inputs, workshop.folder / "wrapper"
    wrapper.mkdir()
    asked = {
        "resources": [within(f"../{workshop.copy.name}", folder)],
        "buildMetadata": ["originAnnotations"],
    }
    (wrapper / "kustomization.yaml").write_text(json.dumps(asked, ensure_ascii=False), encoding="utf-8")

    def render(env: Mapping[str, str]) -> list[Document]:
        return _documents(
            workshop, workshop.run("kustomize", "build", "--enable-helm", wrapper, env=env), wrapper.name
        )

    has_charts = any(
        b"helmChart" in inputs.root.read(file) for file in inputs.files if file.endswith(KUSTOMIZATIONS)
    )
    return pinned(workshop, render) if has_charts else (render({}), [])


def _documents(workshop: Workshop, output: bytes, wrapper: str) -> list[Document]:
    inputs = workshop.inputs

    @cache
    def originals(file: str) -> list[Document]:
        with suppress(Failure):
            return read_documents(inputs.shown(file), inputs.root.read(file))
        return []

    documents = []
    for built in read_documents(workshop.source.file, output):
        body, metadata = built.body, built.body["metadata"]
        origin = re.search(
            r"^(?:path|configuredIn): ['\"]?(.*?)['\"]?$",
            metadata.get("annotations", {}).pop(_ORIGIN, ""),
            re.MULTILINE,
        )
        if not metadata.get("annotations"):
            metadata.pop("annotations", None)
        if body.get("apiVersion") == well_known.API_VERSION and body.get("kind") not in _NAMESPACED:
            metadata.pop("namespace", None)  # kustomize gives one to every kind that it does not know
        file = posixpath.relpath(within(wrapper, origin[1]), workshop.copy.name) if origin else ""
        if file not in inputs.files:
            documents.append(Document(body, workshop.source))
            continue
        alike = [
            each
            for each in originals(file)
            if dig(each.body, "kind") == body.get("kind") and _name(each) in _name(built)
        ]
        original = max(alike, key=lambda each: len(_name(each)), default=None)
        documents.append(
            Document(body, original.source, original.line_of)
            if original
            else Document(body, Location(inputs.shown(file)))
        )
    return documents


def _name(document: Document) -> str:
    return str(dig(document.body, "metadata", "name"))
