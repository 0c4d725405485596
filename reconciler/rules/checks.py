"""Runs every rule. Rules look at rendered objects, so they hold for plain manifests as for our kinds."""

from collections.abc import Iterable, Iterator

from reconciler.rules import annotations, chips
from reconciler.spec import marks
from reconciler.spec.documents import Desired, Manifest
from reconciler.spec.findings import Finding, error
from reconciler.spec.objects import Key, annotations_of


def check(desired: Desired) -> list[Finding]:
    findings = [*duplicates(desired.manifests), *_nodes_in_two_pools(desired)]
    for manifest in desired.manifests:
        waived = {rule.strip() for rule in (annotations_of(manifest.body).get(marks.ALLOW) or "").split(",")}
        found = (
            *chips.chip_count(manifest, desired.pools),
            *annotations.our_annotations(manifest),
            *annotations.foreign_annotations(manifest),
        )
        findings += [finding for finding in found if finding.rule not in waived]
    return findings


def duplicates(manifests: Iterable[Manifest]) -> Iterator[Finding]:
    seen: dict[Key, Manifest] = {}
    for manifest in manifests:
        first = seen.setdefault(manifest.key, manifest)
        if first is not manifest:
            message = f"{manifest.key} is already declared at {first.source}; remove or rename one"
            yield error("duplicate", message, manifest.source)


def _nodes_in_two_pools(desired: Desired) -> Iterator[Finding]:
    pool_of: dict[str, str] = {}
    for name, pool in desired.pools.items():
        taken = [node for node in pool.spec.node_names if pool_of.setdefault(node, name) != name]
        if taken:
            message = f"node {taken[0]} is also in NodePool {pool_of[taken[0]]}; list it in one pool"
            yield error("duplicate", message, desired.declared_in[pool.key].at("spec", "nodes"))
