"""The kind that names a Helm chart and its values."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from reconciler.api.models import Declaration, Model, NamespacedMetadata
from reconciler.api.value_types import Name, matching

_Word = Annotated[str, matching(r"[\w^~<>=*][-\w.+/^~<>=*| ]*", 200, "write a version such as 1.4.2")]


class HelmChartSpec(Model):
    chart: Annotated[str, Field(min_length=1)]  # a folder, a name in `repo`, or an oci:// address
    repo: (
        Annotated[str, matching(r"https?://[^\s@]+", 2000, "write an http(s) URL, with no credentials")]
        | None
    ) = None
    version: _Word | None = None
    release_name: Name | None = None
    values: Annotated[dict[str, Any], Field(repr=False)] = {}
    values_files: list[str] = []
    kube_version: _Word | None = None
    api_versions: list[_Word] = []
    plain_http: bool = False

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if "://" in self.chart and (self.repo or not self.chart.startswith("oci://")):
            raise ValueError("give chart as a folder, as oci://HOST/PATH, or as a name with the URL in repo")
        if self.is_local and self.version:
            raise ValueError("a chart in the repository has its own version; remove version, or add repo")
        if not self.is_local and not self.version:
            raise ValueError("add version, or the same commit would render differently tomorrow")
        return self

    @property
    def is_local(self) -> bool:
        return not (self.repo or self.chart.startswith("oci://"))


class HelmChart(Declaration):
    metadata: NamespacedMetadata
    spec: HelmChartSpec
