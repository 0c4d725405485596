"""The HelmChart kind, which declares a Helm chart and its values."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from reconciler.api.models import Declaration, NamespacedMetadata, StrictModel
from reconciler.api.value_types import Name, pattern_validator

_Version = Annotated[
    str,
    pattern_validator(
        r"[\w^~<>=*][-\w.+/^~<>=*| ]*", 200, "not a valid version; write a version such as 1.4.2"
    ),
]

_RepoUrl = Annotated[
    str,
    pattern_validator(
        r"https?://[^\s@]+", 2000, "not a valid chart repository; write an http(s) URL, with no credentials"
    ),
]


class HelmChartSpec(StrictModel):
    """Where the chart is, and the values to render it with."""

    chart: Annotated[str, Field(min_length=1)] = Field(
        description="A folder (from the root of the git repository), the name of a chart in repo, or an "
        "oci:// address."
    )
    repo: _RepoUrl | None = Field(default=None, description="The URL of a Helm chart repository.")
    version: _Version | None = Field(
        default=None, description="The chart's version. Required unless the chart is a folder."
    )
    release_name: Name | None = Field(
        default=None, description="The Helm release name. Default: metadata.name."
    )
    values: Annotated[dict[str, Any], Field(repr=False, description="Values that override valuesFiles.")] = {}
    values_files: list[str] = Field(
        default=[],
        description="Values files, from the root of the git repository. A later file overrides an earlier "
        "one.",
    )
    kube_version: _Version | None = Field(
        default=None, description="The Kubernetes version that the chart sees in .Capabilities."
    )
    api_versions: list[_Version] = Field(
        default=[], description="The API versions that the chart sees in .Capabilities."
    )
    plain_http: bool = Field(default=False, description="Use HTTP, for a registry without TLS.")

    @model_validator(mode="after")
    def _check_chart_source(self) -> Self:
        if "://" in self.chart and (self.repo or not self.chart.startswith("oci://")):
            raise ValueError(
                "chart and repo do not form a valid address; set chart to a folder, to oci://HOST/PATH, "
                "or to a chart name with the URL in repo"
            )
        if self.is_local and self.version:
            raise ValueError(
                "a chart that is a folder takes its version from Chart.yaml; remove version, or add repo"
            )
        if not self.is_local and not self.version:
            raise ValueError(
                "a remote chart needs a version, so that one commit always renders the same; add version"
            )
        return self

    @property
    def is_local(self) -> bool:
        """Whether the chart is a folder of the git repository."""
        return not (self.repo or self.chart.startswith("oci://"))


class HelmChart(Declaration):
    """A Helm chart that is rendered with `helm template`. No Helm release is created in the cluster."""

    metadata: NamespacedMetadata
    spec: HelmChartSpec
