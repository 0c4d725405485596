"""Rule `duplicate`: finds things that are declared twice, such as an object, a container name or a flag."""

from collections import Counter
from collections.abc import Iterable, Iterator

from reconciler.api.documents import Manifest
from reconciler.ascend.components import VOLCANO
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import VCJOB, Key, items_of
from reconciler.desired import builtin_fields
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import ANY_OBJECT, Rule
from reconciler.workloads.declared import DeclaredWorkload

# By type: the lists in which each item must have a different name.
_NAMED_LISTS = {"PodSpec": ("containers", "initContainers", "volumes"), "Container": ("env",)}


def check_object(manifest: Manifest) -> Iterator[Finding]:
    """Find containers, volumes and environment variables with the same name."""
    for path, type_name, part in builtin_fields.typed_parts(manifest.body, leading_to="Container"):
        for field in _NAMED_LISTS.get(type_name, ()):
            seen = set()
            for index, item in items_of(part.get(field)):
                name = item.get("name")
                if isinstance(name, str) and name in seen:
                    message = f"{field} has two entries named {name}; remove or rename one"
                    # Kubernetes accepts a repeated variable, and uses the last value.
                    report = RULE.warning if field == "env" else RULE.error
                    yield report(message, manifest.at(*path, field, index))
                seen.add(str(name))


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    """Find flags that are given more than once."""
    if component.program is VOLCANO or not component.command_line:
        return
    for name, times in Counter(setting.name for setting in component.command_line.settings).items():
        if times > 1:
            message = (
                f"the flag {name} is given {times} times, and only the last value is used; keep one "
                "occurrence of the flag"
            )
            yield RULE.warning(message, component.at_flag(name))


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    """Report two tasks of one vcjob that have the same name."""
    if workload.kind != VCJOB:
        return
    times = Counter[str]()
    for template in workload.templates:
        times[template.role] += 1
        if times[template.role] == 2:
            message = (
                f"two tasks are named {template.role}, so their pods would have the same names; "
                "rename one task"
            )
            yield RULE.error(message, workload.manifest.at(*template.path[:-1], "name"))


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    """Find objects that are declared twice, and nodes that are in two pools."""
    if len(context.keys) < len(desired.manifests):
        yield from duplicates(desired.manifests)
    first_pool: dict[str, str] = {}
    for name, pool in desired.pools.items():
        taken = [node for node in pool.spec.node_names if first_pool.setdefault(node, name) != name]
        if taken:
            message = (
                f"node {taken[0]} is also in NodePool {first_pool[taken[0]]}; list the node in only one pool"
            )
            yield DECLARATION_RULE.error(message, desired.declared_in[pool.key].at("spec", "nodes"))
    yield from _pools_within_selectors(desired)


def _pools_within_selectors(desired: Desired) -> Iterator[Finding]:
    """Find the pools whose nodes would all match the `nodeSelector` of another pool."""
    reported: set[frozenset[Key]] = set()
    for pool in (pool for pool in desired.pools.values() if pool.spec.node_selector):
        for other in desired.pools.values():
            pair = frozenset((pool.key, other.key))
            if other is not pool and pair not in reported and pool.spec.selects(other.node_labels):
                reported.add(pair)
                message = (
                    f"the nodeSelector of {pool.key} also matches every node of {other.key}, but a node can "
                    "be in only one pool; add a label that only this pool's nodes have"
                )
                source = desired.declared_in[pool.key].at("spec", "nodeSelector")
                yield DECLARATION_RULE.error(message, source)


def duplicates(manifests: Iterable[Manifest]) -> Iterator[Finding]:
    """Yield an error for each manifest that declares the same object as an earlier manifest."""
    seen: dict[Key, Manifest] = {}
    # A component that is declared twice renders many duplicate objects, but is one mistake.
    reported: set[tuple[Location, Location]] = set()
    for manifest in manifests:
        first = seen.setdefault(manifest.key, manifest)
        if first is not manifest and (first.source, manifest.source) not in reported:
            reported.add((first.source, manifest.source))
            message = f"{manifest.key} is already declared at {first.source}; remove or rename one"
            yield DECLARATION_RULE.error(message, manifest.source)


RULE = Rule(
    id="duplicate",
    topic=ANY_OBJECT,
    error_when="Two tasks, containers or volumes have the same name",
    warning_when="An environment variable or a component's flag is given twice",
    check_object=check_object,
    check_component=check_component,
    check_workload=check_workload,
    checks_node_jobs=True,
)
DECLARATION_RULE = Rule(
    id="duplicate",
    topic=ANY_OBJECT,
    error_when="An object is declared twice, or a node is in two pools, by name or by `nodeSelector`",
    check_repository=check_repository,
    waivable=False,
)
