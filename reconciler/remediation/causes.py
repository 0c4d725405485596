"""Why a pod should leave its place."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id
from reconciler.ascend.fault_levels import PRE_SEPARATE
from reconciler.cluster.effective_policy import EffectivePolicy
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.evictability import Evictable, NotEvictable, decide_owner, repository_of
from reconciler.state.ledger import CauseKind, Fault, Isolation, is_voluntary
from reconciler.workloads.registry import is_node_bound


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    chips: tuple[str, ...]  # empty where it is the whole node
    what: str
    report: str
    rule: str = ""
    faults: tuple[Fault, ...] = ()

    @property
    def voluntary(self) -> bool:
        return is_voluntary(self.kind)


@dataclass(frozen=True)
class Case:
    """A pod in our care that is somewhere bad, and whether we may move it."""

    pod: Pod
    cause: Cause
    owner: Evictable | NotEvictable


def cases(cluster: Cluster, healths: HealthByNode, isolations: Sequence[Isolation]) -> Iterator[Case]:
    troubled = {
        node
        for node, health in healths.items()
        if health.faults and any(each.effect != "notice" for each in health.faults)
    }
    troubled |= {*cluster.maintained, *(each.node for each in isolations)}
    for node in sorted(troubled & healths.keys()):
        here = [each for each in isolations if each.node == node and each.vacate]
        for pod in cluster.pods_on(node):
            # Only on a lost node does a terminating pod need anybody's help.
            if (not pod.terminating or not cluster.nodes[node].ready) and (
                case := _case(cluster, pod, healths, here)
            ):
                yield case


def _case(cluster: Cluster, pod: Pod, healths: HealthByNode, isolations: Iterable[Isolation]) -> Case | None:
    maintenance = cluster.maintained.get(pod.node)
    if not pod.uses_npus and not (maintenance and _is_vacated_too(cluster, pod)):
        return None
    health = healths[pod.node]
    # Nothing says which chip a 310P's static vNPU is on.
    chips = pod.chips or ({each.chip for each in health.faults} if pod.static_vnpu else set())
    faults = health.of_chips(chips) if pod.uses_npus else []
    held = [each for each in isolations if each.chip in pod.chips]
    if not (faults or held or maintenance) or (owner := decide_owner(cluster, pod)) is None:
        return None
    cause = _fault_cause(faults) or _held_cause(held) or _degraded_cause(pod, faults, owner.terms)
    if pod.terminating:
        return _stranded(pod, cause, owner) if cause and cause.kind == "lost" else None
    if cause is None and maintenance:
        cause = Cause("maintenance", (), "maintenance", maintenance)
    if cause:
        return Case(pod, cause, owner)
    # The chip is out of use, and that is still no reason to evict.
    if spared := [each for each in faults if each.chip in health.withheld_chips and each.effect in _SPARED]:
        return Case(pod, _cause("fault", spared), NotEvictable(_SPARED[spared[0].effect], owner.terms))
    return None


_SPARED = {
    "pre-separated": f"{PRE_SEPARATE} lets the current job finish",
    "resetting": "the chip has no fault of its own, and is only being reset with its neighbours",
}


def _stranded(pod: Pod, cause: Cause, owner: Evictable | NotEvictable) -> Case:
    """Whoever evicted it has seen to its group, whose pods may be the replacements by now."""
    if isinstance(owner, Evictable):
        owner = replace(
            owner, group=None, volcano_first=False, mode="grace" if owner.volcano_first else owner.mode
        )
    return Case(pod, cause, owner)


def _is_vacated_too(cluster: Cluster, pod: Pod) -> bool:
    """A policy reaches only pods with chips. One with none is ours to move if we deployed it."""
    bound = pod.owner is not None and is_node_bound(pod.owner.key.group_kind)
    return not bound and repository_of(cluster, pod) is not None


def _fault_cause(faults: Sequence[Fault]) -> Cause | None:
    if lost := [each for each in faults if each.effect == "lost"]:
        return _cause("lost", lost)
    broken = [each for each in faults if each.breaks]
    return _cause("fault", broken) if broken else None


def _held_cause(held: Sequence[Isolation]) -> Cause | None:
    if not held:
        return None
    first = min(held, key=lambda each: each.cause == "reset")
    chips = _in_order({each.chip for each in held if each.cause == first.cause})
    return Cause(
        "reset" if first.cause == "reset" else "isolated",
        chips,
        first.reason,
        first.rule or "`reconciler hold`",
    )


def _degraded_cause(pod: Pod, faults: Sequence[Fault], terms: EffectivePolicy) -> Cause | None:
    condemned = vendor.SEPARATE_POD.items() <= pod.labels.items()
    for effect, field in (("sub-health", "sub_health"), ("network", "network")):
        degraded = [each for each in faults if each.effect == effect]
        if degraded and (getattr(terms, field) == "move" or condemned):
            return _cause(
                "degraded", degraded, "ClusterD's label fault-type" if condemned else terms.cited[field]
            )
    return None


def _cause(kind: CauseKind, faults: Sequence[Fault], rule: str = "") -> Cause:
    def joined(texts: Iterable[str]) -> str:
        return "; ".join(dict.fromkeys(filter(None, texts)))

    chips = _in_order({each.chip for each in faults} - {""})
    what, report = joined(map(str, faults)), joined(each.source for each in faults)
    return Cause(kind, chips, what, report, joined([*(each.rule for each in faults), rule]), tuple(faults))


def _in_order(chips: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(chips, key=chip_id))
