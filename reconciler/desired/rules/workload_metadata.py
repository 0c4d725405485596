"""Lists the places in a workload that can have labels and annotations."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.core.objects import FieldPath, annotations_of
from reconciler.workloads.declared import DeclaredWorkload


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
