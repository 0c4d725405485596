"""Lists the places in a workload that can have labels and annotations."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconciler.api.documents import Manifest
from reconciler.ascend.job_annotations import JobAnnotations
from reconciler.ascend.releases import Release
from reconciler.core.findings import Location
from reconciler.core.objects import FieldPath, annotations_of, text_of
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate


class MetadataBlock(NamedTuple):
    """The `metadata` of a workload, or of one of its pod templates."""

    manifest: Manifest
    parent_path: FieldPath
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    @property
    def is_top_level(self) -> bool:
        return not self.parent_path

    def at(self, *path: str) -> Location:
        """Return the location of a field inside this `metadata`."""
        return self.manifest.at(*self.parent_path, "metadata", *path)


def metadata_blocks(workload: DeclaredWorkload) -> list[MetadataBlock]:
    """Return the workload's own metadata, followed by the metadata of each pod template."""
    manifest = workload.manifest
    return [
        MetadataBlock(manifest, (), workload.own_labels, annotations_of(manifest.body)),
        *(
            MetadataBlock(manifest, template.path, template.labels, template.annotations)
            for template in workload.templates
            if template.path  # a bare Pod is its own template
        ),
    ]


def job_annotations(workload: DeclaredWorkload, template: PodTemplate | None = None) -> JobAnnotations:
    """Return the annotations of a workload and of its pod templates, for asking which Volcano reads.

    With `template`, the templates of other PodGroups are left out.
    """
    templates = workload.gang_of(template) if template else workload.templates
    of_pods = {key: value for member in templates for key, value in member.annotations.items()}
    return JobAnnotations(workload.kind, text_of(annotations_of(workload.manifest.body)), of_pods)


def annotation_location(request: NPURequest, key: str, value: str | None = None) -> Location:
    """Return where a request's PodGroup gets an annotation from, or else the workload's own annotations.

    With `value`, only a place that has that value counts.
    """
    paths = {(), *(template.path for template in request.workload.gang_of(request.template))}
    blocks = [block for block in metadata_blocks(request.workload) if block.parent_path in paths]
    found = (
        block for block in blocks if key in block.annotations and value in (None, block.annotations[key])
    )
    return next(found, blocks[0]).at("annotations", key)


def where_to_annotate(workload: DeclaredWorkload, releases: Iterable[Release]) -> str:
    """Return words for the place where each of these releases of Volcano finds an annotation."""
    annotations, itself = job_annotations(workload), f"the {workload.manifest.key.kind} itself"
    places = {itself if annotations.ignores_pods(release) else "its pod template" for release in releases}
    if len(places) == 1:
        return places.pop()
    return f"both {itself} (for Volcano v7.3) and its pod template (for v26)"
