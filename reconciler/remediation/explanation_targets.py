"""Finds the pod, workload or node that the user asks the command `explain` about."""

from typing import NamedTuple

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.errors import Failure
from reconciler.core.objects import group_of
from reconciler.core.wording import suggestion
from reconciler.remediation.maintenance_progress import WorkProgress
from reconciler.state.ledger import Move, SkippedEviction
from reconciler.workloads.registry import WORKLOAD_KINDS

_ALIASES = {"no": "node", **{alias: kind.name for kind in WORKLOAD_KINDS.values() for alias in kind.aliases}}


class ExplainTarget(NamedTuple):
    """A pod, workload or node that `explain` can be asked about."""

    kind: str  # in lower case
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


def resolve_target(text: str, namespace: str | None, known: set[ExplainTarget]) -> ExplainTarget:
    """Return the pod, workload or node in `known` that the user's `text` names.

    Raise a usage error if `text` matches nothing, or matches more than one object.
    """
    *qualifiers, name = text.split("/")
    found = sorted(
        target
        for target in known
        if target.name == name
        and target.namespace in ("", namespace or target.namespace)
        and all(_is_kind_or_namespace(qualifier, target) for qualifier in qualifiers)
    )
    if len(found) > 1:  # a plan may be named after the workload or the node that it is for
        found = [target for target in found if target.kind != "maintenanceplan"]
    if len(found) > 1:
        raise Failure("usage", f"{text} could be {' or '.join(map(str, found[:4]))}; use one of those names")
    if not found and any(word.lower().startswith("maintenanceplan") for word in qualifiers):
        plans = [target.name for target in known if target.kind == "maintenanceplan"]
        advice = suggestion(name, plans) if plans else "no plan has been synced to this cluster"
        raise Failure("usage", f"no MaintenancePlan is named {name}; {advice}")
    if not found:
        raise Failure("usage", f"no node, workload or pod is named {text}; {_hint(name, known)}")
    return found[0]


def workload_target(api_version: str, workload: str, namespace: str) -> ExplainTarget:
    """Return the `ExplainTarget` for a workload that is given as `Kind/name`."""
    kind, name = workload.split("/", 1)
    registered = WORKLOAD_KINDS.get((group_of(api_version), kind))
    return ExplainTarget(registered.name if registered else kind.lower(), namespace, name)


def target_of_work(work: WorkProgress) -> ExplainTarget:
    """Return the object that stands for planned work: the MaintenancePlan, the DaemonSet or the node."""
    kinds = {"MaintenancePlan": "maintenanceplan", "Rollout": "daemonset", "ReturnToService": "node"}
    return ExplainTarget(kinds[work.kind], work.namespace, work.name)


def targets_of_pod(cluster: Cluster, pod: Pod) -> set[ExplainTarget]:
    """Return the objects whose `explain` output includes this pod: the pod itself and the pod's workload."""
    targets = {ExplainTarget("pod", pod.namespace, pod.name)}
    workload = cluster.workload_of(pod)
    if workload and workload.key.kind != "Node":
        targets.add(workload_target(workload.api_version, str(workload), pod.namespace))
    return targets


def targets_of_record(record: Move | SkippedEviction) -> set[ExplainTarget]:
    """Return the objects whose `explain` output includes this ledger record.

    The objects are the record's pod, the replacement pod, the workload and the node.
    """
    targets = {
        ExplainTarget("pod", record.namespace, record.pod),
        workload_target(record.workload_api_version, record.workload, record.namespace),
    }
    if isinstance(record, Move) and record.replacement:
        targets.add(ExplainTarget("pod", record.namespace, record.replacement))
    if record.node:
        targets.add(ExplainTarget("node", "", record.node))
    return targets


def _is_kind_or_namespace(word: str, target: ExplainTarget) -> bool:
    kind = _ALIASES.get(word.lower(), word.lower().removesuffix("s"))
    return word == target.namespace or kind == target.kind


def _hint(name: str, known: set[ExplainTarget]) -> str:
    if same_name := [str(target) for target in known if target.name == name]:
        return f"did you mean {min(same_name)}?"
    hint = suggestion(name, {target.name for target in known})
    # If no name is close, `suggestion` lists all of them, which is too long here.
    return hint if hint.endswith("?") else "give the object as NAME, KIND/NAME or KIND/NAMESPACE/NAME"
