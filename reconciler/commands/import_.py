"""`import`: a repository of what a cluster runs today. It writes nothing to the cluster."""

from collections.abc import Sequence

from reconciler.api.documents import Document
from reconciler.api.kinds import Config
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Location, warning
from reconciler.core.objects import Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.desired.importer.file_layout import Imported, imported
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.desired.rules.checker import Checker
from reconciler.kube.client import Client
from reconciler.state.inventory import Origin
from reconciler.targets.kubernetes.import_reader import survey


async def import_cluster(client: Client, namespaces: Sequence[str], managers: Sequence[str]) -> Imported:
    found = await survey(client, namespaces)
    result = imported(found.objects, found.nodes, found.crds, managers)
    result.findings.extend(found.findings)
    if not result.files:
        hint = (
            "; ".join(each.message for each in result.findings)
            or "start from the example with: reconciler init"
        )
        raise Failure("empty", f"found nothing that kubectl has made, and no NPU node; {hint}")
    _waive_errors(result)
    return result


def _waive_errors(result: Imported) -> None:
    """What runs today must not stop the first sync."""
    documents = [Document(body, Location(file)) for file, bodies in result.files.items() for body in bodies]
    bodies = {Key.of(each.body): each.body for each in documents}
    desired = render(Revision(Origin(repository="", paths=()), None, False, Config(), tuple(documents)))
    for manifest, finding in Checker().broken_rules(desired):
        if finding.severity == "error":
            body = bodies[manifest.key]
            waived = {*waived_rules(annotations_of(body)), finding.rule}
            body["metadata"].setdefault("annotations", {})[well_known.ALLOW] = ",".join(sorted(waived))
            result.findings.append(
                warning(
                    finding.rule,
                    f"{finding.message} (waived by {well_known.ALLOW} until then)",
                    finding.source,
                )
            )
