"""Builds a revision's units, and again only when one of their inputs has changed."""

import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from reconciler.api import parsing
from reconciler.api.documents import Document, unlisted
from reconciler.api.helm_chart import HelmChart, HelmChartSpec
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import dig
from reconciler.desired.source import file_selection
from reconciler.desired.source.builds import helm, kustomize
from reconciler.desired.source.builds.inputs import CHART, Inputs, within
from reconciler.desired.source.builds.runner import Workshop
from reconciler.desired.source.trees import Tree

Built = tuple[list[Document], list[Finding]]


@dataclass
class Builder:
    """For one revision. Paths that it is given are REPO's; those that it keeps are from the git root."""

    root: Tree
    prefix: str
    ignored: Callable[[str], bool]
    namespace: str
    earlier: dict[str, Built]
    built: dict[str, Built] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)  # every input file
    folders: set[str] = field(default_factory=set)
    alone: set[str] = field(default_factory=set)  # the units that are built for themselves
    findings: list[Finding] = field(default_factory=list)

    def kustomizations(self, files: Sequence[str]) -> list[Document]:
        """A folder that another takes as its base is not built alone."""
        units = {}
        for file in files:
            with self._noting():
                units[file] = self._inputs(posixpath.dirname(self.prefix + file) or ".")
        documents = []
        for file, inputs in units.items():
            folder = posixpath.dirname(self.prefix + file) or "."
            is_base = any(
                folder in other.folders and not other.folders <= inputs.folders for other in units.values()
            )
            if not is_base and dig(inputs.body_of(self.prefix + file), "kind") != "Component":
                self.alone.add(file)
                with self._noting():
                    documents += self._cached(
                        inputs,
                        Location(file),
                        folder,
                        partial(kustomize.build, folder=folder),
                    )
        return documents

    def charts(self, documents: Iterable[Document], chart_files: Sequence[str]) -> list[Document]:
        """Of every HelmChart, and of each chart folder that none names."""
        built = []
        for document in (item for each in documents for item in unlisted(each)):
            if (dig(document.body, "apiVersion"), dig(document.body, "kind")) == (
                well_known.API_VERSION,
                "HelmChart",
            ):
                chart = parsing.parse(HelmChart, document)
                if isinstance(chart, HelmChart):  # rendering tells what is wrong with any other
                    with self._noting():
                        release = chart.spec.release_name or chart.metadata.name
                        built += self._chart(chart.spec, release, chart.metadata.namespace, document)
        units = {}
        for file in (each for each in chart_files if self.prefix + each not in self.read):
            with self._noting():
                units[file] = self._inputs(posixpath.dirname(self.prefix + file) or ".")
        for file, inputs in units.items():
            if not any(self.prefix + file in other.files for other in units.values() if other is not inputs):
                self.alone.add(file)
                with self._noting():
                    name = re.sub(
                        "[^a-z0-9]+", "-", str(dig(inputs.body_of(self.prefix + file), "name")).lower()
                    )
                    spec = HelmChartSpec(chart=posixpath.dirname(file) or ".")
                    built += self._chart(spec, name[:53].strip("-"), None, Document({}, Location(file)))
        return built

    def _chart(
        self, spec: HelmChartSpec, release: str, namespace: str | None, document: Document
    ) -> list[Document]:
        folder = self._path(spec.chart, document.at("spec", "chart")) if spec.is_local else None
        if folder and within(folder, CHART) not in self.root.kinds:
            fix = "give its folder from the repository's root, or a repo"
            raise Failure("path", f"there is no {CHART} in {spec.chart}; {fix}", document.at("spec", "chart"))
        inputs, files = self._inputs(*filter(None, [folder])), []
        for index, path in enumerate(spec.values_files):
            files.append(self._path(path, where := document.at("spec", "valuesFiles", index)))
            if files[-1] not in self.root.kinds or not inputs.add(files[-1]):
                raise Failure(
                    "path", f"there is no file {path}; give its path from the repository's root", where
                )
        self.read |= inputs.files
        namespace = namespace or self.namespace

        def template(workshop: Workshop) -> Built:
            workshop.values = "\n".join(_scalars(spec.values))
            return helm.template(workshop, spec, folder, files, release, namespace)

        return self._cached(
            inputs, document.source, f"{release} {namespace} {spec.model_dump_json()}", template
        )

    def _path(self, path: str, where: Location) -> str:
        return file_selection.inside(path if posixpath.isabs(path) else self.prefix + path, where)

    def _inputs(self, *folders: str) -> Inputs:
        inputs = Inputs(self.root, self.ignored, lambda path: posixpath.relpath(path, self.prefix or "."))
        for folder in folders:
            inputs.add(folder)
        self.read |= inputs.files
        self.folders |= inputs.folders
        return inputs

    def _cached(
        self, inputs: Inputs, source: Location, settings: str, build: Callable[[Workshop], Built]
    ) -> list[Document]:
        key = f"{source} {inputs.digest} {settings}"
        if (built := self.earlier.get(key)) is None:
            with tempfile.TemporaryDirectory(prefix="reconciler-build-") as folder:
                workshop = Workshop(Path(folder).resolve(), inputs, source)
                workshop.copy.mkdir()
                inputs.copy_to(workshop.copy)
                built = build(workshop)
        self.built[key] = built
        self.findings += built[1]
        return built[0]

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.findings.append(failure.finding)


def _scalars(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    else:
        yield f"value: {value}"
