"""`import`: a repository of what a cluster runs today. It writes nothing to the cluster."""

from collections.abc import Sequence

from reconciler.kube.client import Client
from reconciler.render.desired import render
from reconciler.render.imported.layout import Imported, imported
from reconciler.rules.checks import Checker
from reconciler.spec import marks
from reconciler.spec.documents import Document, Revision
from reconciler.spec.findings import Failure, Location, warning
from reconciler.spec.inventory import Origin
from reconciler.spec.kinds import Config
from reconciler.spec.objects import Key, annotations_of
from reconciler.sync.survey import survey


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
            waived = {*filter(None, annotations_of(body).get(marks.ALLOW, "").split(",")), finding.rule}
            body["metadata"].setdefault("annotations", {})[marks.ALLOW] = ",".join(sorted(waived))
            result.findings.append(
                warning(
                    finding.rule, f"{finding.message} (waived by {marks.ALLOW} until then)", finding.source
                )
            )
