"""The `import` command: creates a repository from the objects that exist in a cluster.

The command writes nothing to the cluster.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reconciler.api.config import Config
from reconciler.api.documents import Document
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, Location, warning
from reconciler.core.objects import Json, Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.desired.importer.file_layout import ImportedRepository, build_repository
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.desired.rules.checker import Checker
from reconciler.desired.source import new_repository
from reconciler.desired.source.file_reader import read_single_document
from reconciler.kube.client import Client
from reconciler.report import yaml_output
from reconciler.report.new_repository import NewRepository
from reconciler.state.inventory import Origin
from reconciler.targets.kubernetes.import_reader import read_cluster_contents
from reconciler.targets.selection import TARGETS


async def import_cluster(
    folder: Path,
    kubeconfig: str | None,
    context: str | None,
    namespaces: Sequence[str],
    managers: Sequence[str],
) -> NewRepository:
    """Write a repository that declares the objects and the NPU nodes of a Kubernetes cluster."""
    new_repository.check_no_repository(folder)
    async with Client.connect(kubeconfig, context) as client:
        found = await _read_cluster(client, namespaces, managers)
    next_step = "Secrets were not imported. Review the files, commit them, and run: reconciler plan"
    return _write(folder, found.files, next_step, found.findings)


def import_file(folder: Path, format_name: str, file: Path) -> NewRepository:
    """Create a repository in `folder` from a file that describes a cluster.

    `format_name` is the format of the file, such as `vertex`.
    """
    new_repository.check_no_repository(folder)
    importers = {name: importer for target in TARGETS for name, importer in target.importers.items()}
    documents, findings = importers[format_name](read_single_document(file))
    next_step = f"Review the files, commit them, and run: reconciler render --target {format_name}"
    return _write(folder, documents, next_step, findings)


def _write(
    folder: Path, documents: Mapping[str, list[Json]], next_step: str, findings: Sequence[Finding]
) -> NewRepository:
    files = {file: yaml_output.dumps(bodies).removeprefix("---\n") for file, bodies in documents.items()}
    new_repository.start_repository(folder, files)
    return NewRepository(folder, list(files), next_step, findings)


async def _read_cluster(
    client: Client, namespaces: Sequence[str], managers: Sequence[str]
) -> ImportedRepository:
    found = await read_cluster_contents(client, namespaces)
    result = build_repository(found.objects, found.nodes, found.crds, managers)
    result.findings.extend(found.findings)
    if not result.files:
        hint = (
            "; ".join(finding.message for finding in result.findings)
            or "to create an example repository instead, run: reconciler init"
        )
        raise Failure("empty", f"found no objects that kubectl created, and no NPU nodes; {hint}")
    _waive_errors(result)
    return result


def _waive_errors(result: ImportedRepository) -> None:
    """Annotate each imported object that breaks a validation rule, to exempt the object from that rule.

    The objects already run in the cluster, so validation errors in these objects should not block the first
    sync.
    """
    documents = [Document(body, Location(file)) for file, bodies in result.files.items() for body in bodies]
    bodies = {Key.of(document.body): document.body for document in documents}
    desired = render(Revision(Origin(repository="", paths=()), None, False, Config(), tuple(documents)))
    for manifest, finding in Checker().broken_rules(desired):
        if finding.severity == "error":
            body = bodies[manifest.key]
            waived = {*waived_rules(annotations_of(body)), finding.rule}
            body["metadata"].setdefault("annotations", {})[well_known.ALLOW] = ",".join(sorted(waived))
            result.findings.append(
                warning(
                    finding.rule,
                    f"{finding.message} (this rule is waived for the object, "
                    f"because `import` added the annotation {well_known.ALLOW})",
                    finding.source,
                )
            )
