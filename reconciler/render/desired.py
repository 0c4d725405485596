"""A revision's documents as the objects, pools and policies that it asks for."""

from collections.abc import Mapping

from reconciler.render import manifests, npujob, scope
from reconciler.render.fault_config import fault_config
from reconciler.spec import marks, validation
from reconciler.spec.documents import Desired, Document, Manifest, Revision
from reconciler.spec.findings import Failure, Finding, error, suggestion
from reconciler.spec.kinds import KINDS, NodePool, NPUJob
from reconciler.spec.models import Declaration
from reconciler.spec.objects import Key, group_of
from reconciler.spec.policies import ChipPolicy, FaultPolicy


def render(revision: Revision) -> Desired:
    findings = list(revision.findings)
    items: list[tuple[Document, Manifest | Declaration]] = []
    for document in (item for each in revision.documents for item in manifests.unlisted(each)):
        read = _read(document)
        if isinstance(read, list):
            findings += read
        else:
            items.append((document, read))
    all_read = not findings

    declared_in: dict[Key, Document] = {}
    for document, item in items:
        if isinstance(item, NodePool | FaultPolicy | ChipPolicy):
            first = declared_in.setdefault(item.key, document)
            if first is not document:
                message = f"{item.key} is already declared at {first.source}; remove or rename one"
                findings.append(error("duplicate", message, document.source))
    pools = {item.metadata.name: item for _, item in items if isinstance(item, NodePool)}
    policies = {item.key: item for _, item in items if isinstance(item, FaultPolicy | ChipPolicy)}

    objects = []
    for document, item in items:
        try:
            if isinstance(item, Manifest):
                objects.append(item)
            # A missing pool may be in a document that was already reported.
            elif isinstance(item, NPUJob) and (all_read or item.spec.pool in pools):
                objects.append(_job(item, pools, document))
            elif isinstance(item, ChipPolicy) and item.spec.fault_config:
                objects.append(fault_config(item, document, revision.attachments))
        except Failure as failure:
            findings.append(failure.finding)
    placed = scope.placed(objects, revision.config.namespace)
    return Desired(revision, tuple(placed), pools, policies, declared_in, tuple(findings))


def _read(document: Document) -> Manifest | Declaration | list[Finding]:
    try:
        manifests.check_identity(document)
        kind = document.body["kind"]
        if group_of(document.body["apiVersion"]) != marks.GROUP:
            return manifests.plain_manifest(document)
    except Failure as failure:
        return [failure.finding]
    if kind not in KINDS:
        return [
            error(
                "unknown-kind",
                f"{marks.GROUP} has no kind {kind}; {suggestion(kind, KINDS)}",
                document.at("kind"),
            )
        ]
    return validation.parse(KINDS[kind], document)


def _job(job: NPUJob, pools: Mapping[str, NodePool], document: Document) -> Manifest:
    name, where = job.spec.pool, ("spec", "pool")
    if name not in pools:
        fix = suggestion(name, pools) if pools else "declare it"
        raise Failure("unknown-pool", f"there is no NodePool {name}; {fix}", document.at(*where))
    if pools[name].spec.hardware is None:
        raise Failure(
            "unknown-pool", f"NodePool {name} has no chips; name a pool that does", document.at(*where)
        )
    return npujob.deployment(job, pools[name], document)
