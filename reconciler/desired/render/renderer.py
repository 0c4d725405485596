"""A revision's documents as the objects, pools and policies that it asks for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from reconciler.api import parsing
from reconciler.api.components import Component, DevicePlugin
from reconciler.api.documents import Document, Manifest, flatten_lists
from reconciler.api.kinds import KINDS, NodePool, NPUJob
from reconciler.api.models import Declaration
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.ascend import rank_table
from reconciler.ascend.components import DEVICE_PLUGIN
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error, errors_in
from reconciler.core.objects import Key, group_of
from reconciler.core.wording import suggestion
from reconciler.desired.declared_components import DeclaredComponents
from reconciler.desired.model import Desired, Revision, TargetKinds
from reconciler.desired.render import namespaces, plain_manifests
from reconciler.desired.render.components import base_selection
from reconciler.desired.render.components.patches import patch_base
from reconciler.desired.render.fault_config import render_fault_config
from reconciler.desired.render.npujob import render_npujob

_Kinds = Mapping[str, type[Declaration]]
_Items = Sequence[tuple[Document, Declaration]]


def all_kinds(targets: Sequence[TargetKinds]) -> _Kinds:
    """Return our built-in kinds and those that the targets add, by name."""
    return KINDS | {name: kind for target in targets for name, kind in target.kinds.items()}


def render(revision: Revision, targets: Sequence[TargetKinds] = ()) -> Desired:
    kinds = all_kinds(targets)
    findings, namespace = list(revision.findings), revision.config.namespace
    objects: list[Manifest] = []
    items: list[tuple[Document, Declaration]] = []
    for whole in revision.documents:
        for document, read in whole.compute_cached(_read_all, kinds):
            if isinstance(read, Manifest):
                objects.append(read)
            elif isinstance(read, list):
                findings += read
            else:
                items.append((document, read))
    all_read = not errors_in(findings)

    declared_in: dict[Key, Document] = {}
    for document, item in items:
        if isinstance(item, NodePool | FaultPolicy | ChipPolicy):
            first = declared_in.setdefault(item.key, document)
            if first is not document:
                message = f"{item.key} is already declared at {first.source}; remove or rename one"
                findings.append(error("duplicate", message, document.source))
    pools = {item.metadata.name: item for _, item in items if isinstance(item, NodePool)}
    policies = {item.key: item for _, item in items if isinstance(item, FaultPolicy | ChipPolicy)}

    objects += _components(items, objects, pools, revision, findings)
    objects += _jobs_and_fault_configs(items, objects, pools, revision, findings, all_read=all_read)
    objects.sort(key=lambda each: (each.source.file, each.source.line or 0))
    placed = namespaces.assign_namespaces(objects, namespace)
    states = {target.name: state for target in targets if (state := target.render(items, pools, findings))}
    return Desired(revision, tuple(placed), pools, policies, declared_in, tuple(findings), states)


def _jobs_and_fault_configs(
    items: _Items,
    others: Sequence[Manifest],
    pools: Mapping[str, NodePool],
    revision: Revision,
    findings: list[Finding],
    *,
    all_read: bool,
) -> list[Manifest]:
    has_jobs = any(isinstance(item, NPUJob) for _, item in items)
    rank_table_dir = DeclaredComponents.among(others if has_jobs else ()).rank_table_dir or rank_table.ROOT
    objects: list[Manifest] = []
    for document, item in items:
        with _noting(findings):
            # A missing pool may be in a document that was already reported.
            if isinstance(item, NPUJob) and (all_read or item.spec.pool in pools):
                pool = _pool_of(item, pools, document)
                objects += document.compute_cached(
                    _job, item, pool, revision.config.namespace, rank_table_dir
                )
            elif isinstance(item, ChipPolicy) and item.spec.fault_config:
                objects.append(render_fault_config(item, document, revision.attachments))
    return objects


def _job(
    document: Document, job: NPUJob, pool: NodePool, namespace: str, rank_table_dir: str
) -> list[Manifest]:
    return list(render_npujob(job, pool, document, namespace, rank_table_dir))


@contextmanager
def _noting(findings: list[Finding]) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        findings.append(failure.finding)


def _read_all(
    document: Document, kinds: _Kinds
) -> list[tuple[Document, Manifest | Declaration | list[Finding]]]:
    return [(item, _read(item, kinds)) for item in flatten_lists(document)]


def _read(document: Document, kinds: _Kinds) -> Manifest | Declaration | list[Finding]:
    try:
        plain_manifests.check_identity(document)
        kind = document.body["kind"]
        if group_of(document.body["apiVersion"]) != well_known.GROUP:
            return plain_manifests.prepare_manifest(document)
    except Failure as failure:
        return [failure.finding]
    if kind not in kinds:
        message = f"{well_known.GROUP} has no kind {kind}; {suggestion(kind, kinds)}"
        return [error("unknown-kind", message, document.at("kind"))]
    return parsing.parse(kinds[kind], document)


def _components(
    items: _Items,
    plain: Sequence[Manifest],
    pools: Mapping[str, NodePool],
    revision: Revision,
    findings: list[Finding],
) -> list[Manifest]:
    def takes_the_rest(component: Component) -> bool:
        return isinstance(component, DevicePlugin) and not (
            component.spec.chip_type or component.spec.manifest
        )

    declared = [(document, item) for document, item in items if isinstance(item, Component)]
    objects: list[Manifest] = []
    for document, component in sorted(declared, key=lambda each: takes_the_rest(each[1])):
        with _noting(findings):
            if component.spec.manifest is not None:
                objects += document.compute_cached(_on_vendors_base, component, revision.attachments)
                continue
            plugins = (
                DeclaredComponents.among([*plain, *objects]).of(DEVICE_PLUGIN)
                if takes_the_rest(component)
                else ()
            )
            objects += document.compute_cached(
                _on_our_base, component, pools, {each.chip_type for each in plugins}
            )
    return objects


def _on_vendors_base(
    document: Document,
    component: Component,
    attachments: Mapping[str, tuple[Document, ...]],
) -> list[Manifest]:
    return list(patch_base(component, document, base_selection.vendor_base(component, document, attachments)))


def _on_our_base(
    document: Document, component: Component, pools: Mapping[str, NodePool], served: set[str | None]
) -> list[Manifest]:
    return list(
        patch_base(
            component, document, base_selection.built_in_base(component, document, pools.values(), served)
        )
    )


def _pool_of(job: NPUJob, pools: Mapping[str, NodePool], document: Document) -> NodePool:
    name = job.spec.pool
    if name not in pools:
        problem = f"there is no NodePool {name}; {suggestion(name, pools) if pools else 'declare it'}"
    elif pools[name].spec.hardware is None:
        problem = f"NodePool {name} has no chips; name a pool that does"
    else:
        return pools[name]
    raise Failure("unknown-pool", problem, document.at("spec", "pool"))
