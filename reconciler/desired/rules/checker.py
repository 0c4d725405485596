"""Runs every rule. Rules look at rendered objects, so they hold for plain manifests as for our kinds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.core.findings import Finding, Location, error, errors_in
from reconciler.core.objects import Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import count
from reconciler.desired.model import Desired
from reconciler.desired.rules import (
    annotations,
    chip_requests,
    component_flags,
    components,
    jobs,
    rank_table,
    required_components,
    rescheduling,
    unknown_fields,
    vnpu,
)
from reconciler.desired.rules.context import Context
from reconciler.workloads.declared import DeclaredWorkload

_OF_OBJECTS = (annotations.our_annotations, annotations.foreign_annotations, unknown_fields.known_fields)
_OF_COMPONENTS = (
    component_flags.values,
    component_flags.combinations,
    components.surroundings,
    components.versions,
)
_OF_WORKLOADS = (
    chip_requests.chip_requests,
    chip_requests.foreign_chips,
    vnpu.vnpus,
    rescheduling.switches,
    rescheduling.template_metadata,
    required_components.missing_components,
    required_components.plugin_settings,
    required_components.gang_scheduling,
    required_components.queue,
    jobs.size,
    jobs.pods,
    jobs.name,
    jobs.acjob,
    jobs.vcjob,
    jobs.distributed_inference,
    rank_table.wiring,
)
# These are about the repository, and would be the same for every object that they concern.
_TOLD_ONCE = ("missing-component", "missing-namespace", "missing-queue", "management-nodes")


class Checker:
    """It runs the rules again on what has changed; on all, if their context has."""

    def __init__(self) -> None:
        self._context: Context | None = None
        self._found: dict[Manifest, list[Finding]] = {}

    def check(self, desired: Desired) -> list[Finding]:
        # A document that could not be read may be the very one that is missed.
        unread = bool(errors_in(desired.findings))
        found = [each for _, each in self.broken_rules(desired) if not (unread and each.rule in _TOLD_ONCE)]
        assert self._context
        return [
            *duplicates(desired.manifests if len(self._context.keys) < len(desired.manifests) else ()),
            *_nodes_in_two_pools(desired),
            *chip_requests.held_chips(desired),
            *_once(found),
        ]

    def broken_rules(self, desired: Desired) -> list[tuple[Manifest, Finding]]:
        """Those that an object can waive, and has not."""
        context = Context.of(desired)
        known = self._found if context == self._context else {}
        found = {
            each: known[each] if each in known else _unwaived(each, context) for each in desired.manifests
        }
        self._context, self._found = context, found
        return [(manifest, each) for manifest, findings in found.items() for each in findings]


def duplicates(manifests: Iterable[Manifest]) -> Iterator[Finding]:
    seen: dict[Key, Manifest] = {}
    told: set[tuple[Location, Location]] = set()  # a component that is declared twice is one mistake
    for manifest in manifests:
        first = seen.setdefault(manifest.key, manifest)
        if first is not manifest and (first.source, manifest.source) not in told:
            told.add((first.source, manifest.source))
            message = f"{manifest.key} is already declared at {first.source}; remove or rename one"
            yield error("duplicate", message, manifest.source)


def _unwaived(manifest: Manifest, context: Context) -> list[Finding]:
    found = [*manifest.derived(_in_itself), *_in_context(manifest, context)]
    if not found:
        return found
    bearers = (
        annotations_of(manifest.body),
        manifest.component.metadata.annotations if manifest.component else {},
    )
    waived = {rule for annotations in bearers for rule in waived_rules(annotations)}
    return [each for each in found if each.rule not in waived and each.rule not in context.config.allow]


def _in_itself(manifest: Manifest) -> tuple[Finding, ...]:
    return tuple(each for rule in _OF_OBJECTS for each in rule(manifest))


def _in_context(manifest: Manifest, context: Context) -> Iterator[Finding]:
    for each in context.components.found:
        for component_rule in _OF_COMPONENTS if each.manifest is manifest else ():
            yield from component_rule(each, context)
    if workload := DeclaredWorkload.of(manifest):
        for workload_rule in _OF_WORKLOADS:
            yield from workload_rule(workload, context)


def _once(findings: Iterable[Finding]) -> Iterator[Finding]:
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in dict.fromkeys(findings):  # an NPUJob's roles share their lines
        alike[finding.message if finding.rule in _TOLD_ONCE else finding].append(finding)
    for first, *others in alike.values():
        yield (
            replace(first, message=f"{first.message} (and so for {count(len(others), 'other')})")
            if others
            else first
        )


def _nodes_in_two_pools(desired: Desired) -> Iterator[Finding]:
    pool_of: dict[str, str] = {}
    for name, pool in desired.pools.items():
        taken = [node for node in pool.spec.node_names if pool_of.setdefault(node, name) != name]
        if taken:
            message = f"node {taken[0]} is also in NodePool {pool_of[taken[0]]}; list it in one pool"
            yield error("duplicate", message, desired.declared_in[pool.key].at("spec", "nodes"))
