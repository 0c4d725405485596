"""Builds what `explain` shows: why fault handling did or did not act on a pod, a workload or a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.ascend.chips import chip_id
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.remediation.budget_forecast import BudgetForecast
from reconciler.remediation.decision import Decision
from reconciler.remediation.enforcement import our_taints
from reconciler.remediation.evictability import Evictable, NotEvictable, evictability_of
from reconciler.remediation.explanation_targets import (
    ExplainTarget,
    resolve_target,
    target_of_work,
    targets_of_pod,
    targets_of_record,
    workload_target,
)
from reconciler.remediation.maintenance_progress import WorkProgress, maintenance_progress, on_nodes
from reconciler.remediation.remaining_work import npu_pods_on
from reconciler.state.ledger import FaultOccurrence, Isolation, Move, SkippedEviction

_MAX_RECORDS = 20  # only the most recent are shown


class DecisionChain(NamedTuple):
    """One decision of fault handling as `explain` shows it, from the health report to the outcome.

    The names of the fields are also the keys in the JSON output.
    """

    subject: str
    at: float | None  # when it began; None if it describes the present
    report: str
    level: str
    policy: str
    decision: str
    outcome: str


@dataclass(frozen=True)
class Explanation:
    """The output of `explain` for one pod, workload or node: the state, recent faults and decisions."""

    target: str
    state: str
    faults: Sequence[FaultOccurrence]
    chains: Sequence[DecisionChain]
    maintenance: Sequence[WorkProgress] = ()


def explain(cluster: Cluster, decision: Decision, text: str, namespace: str | None) -> Explanation:
    """Explain the pod, workload, node or MaintenancePlan that `text` names, such as `deployment/chat`."""
    ledger = decision.ledger
    all_records: list[Move | SkippedEviction] = [*ledger.moves, *ledger.skipped_evictions]
    all_records.sort(key=lambda record: record.noticed_at)
    record_targets = [(record, targets_of_record(record)) for record in all_records]
    pod_targets = [(pod, targets_of_pod(cluster, pod)) for pod in cluster.pods]
    known = {target for _, targets in (*pod_targets, *record_targets) for target in targets}
    known |= {ExplainTarget("node", "", name) for name in cluster.nodes}
    known |= {
        workload_target(workload.api_version, str(workload), workload.key.namespace)
        for workload in cluster.workloads.values()
    }
    work = maintenance_progress(cluster, ledger)
    known |= set(map(target_of_work, work))
    target = resolve_target(text, namespace, known)
    own_work = [item for item in work if target_of_work(item) == target]
    if target.kind == "maintenanceplan":
        return _explain_plan(cluster, decision, target, own_work[0])

    records = [record for record, targets in record_targets if target in targets][-_MAX_RECORDS:]
    chains = [
        _move_chain(record) if isinstance(record, Move) else _skipped_chain(record) for record in records
    ]
    if target.kind == "node":
        isolations = (isolation for isolation in ledger.isolations if isolation.node == target.name)
        chains += (_isolation_chain(isolation, decision) for isolation in isolations)
        chains.sort(key=lambda chain: chain.at or 0)
        faults = [occurrence for occurrence in ledger.episodes if occurrence.node == target.name]
        state = _node_state(cluster, decision, target.name)
        chains += _uncovered_chains(cluster, decision, [target.name])
        return Explanation(str(target), state, faults[-_MAX_RECORDS:], chains, on_nodes(work, {target.name}))

    pods = [pod for pod, targets in pod_targets if target in targets and not pod.terminating]
    affected = {move.uid for move in ledger.open_moves}
    affected |= {skipped.uid for skipped in ledger.skipped_evictions if skipped.until is None}
    if not own_work:  # the pods of a rollout use no chips, so no fault would move them
        chains += _unaffected_chains(cluster, decision, [pod for pod in pods if pod.uid not in affected])
    state = (
        f"{sum(pod.ready for pod in pods)} of {count(len(pods), 'pod')} Ready"
        if pods
        else "no running or pending pod"
    )
    # A rollout moves no pod, and finished work says nothing about the pods that run now.
    nodes = {pod.node for pod in pods}
    ahead = (
        item
        for item in on_nodes(work, nodes)
        if item.kind != "Rollout" and any(node.state != "done" for node in item.nodes)
    )
    return Explanation(str(target), state, (), chains, [*own_work, *ahead])


def _explain_plan(
    cluster: Cluster, decision: Decision, target: ExplainTarget, plan: WorkProgress
) -> Explanation:
    """Explain a MaintenancePlan: each node's progress, and the pods that its drains wait for."""
    ledger = decision.ledger
    nodes = [node.name for node in plan.nodes if node.is_open]
    chains = [_move_chain(move) for move in ledger.open_moves if move.node in nodes]
    chains += (
        _skipped_chain(skipped)
        for skipped in ledger.skipped_evictions
        if skipped.node in nodes and skipped.until is None
    )
    chains += _uncovered_chains(cluster, decision, nodes)
    key = Key(well_known.GROUP, "MaintenancePlan", "", plan.name)
    location = cluster.applications[plan.application].location_suffix(key, "version")
    state = f"declared by the application {plan.application}{location}"
    return Explanation(str(target), state, (), chains[:_MAX_RECORDS], [plan])


def _uncovered_chains(cluster: Cluster, decision: Decision, nodes: Sequence[str]) -> Iterator[DecisionChain]:
    """Explain the NPU pods that keep a node from being drained, and of which the ledger has no record."""
    pods = [
        pod
        for node in nodes
        if node in decision.under_maintenance
        for pod in npu_pods_on(cluster, node)
        if evictability_of(cluster, pod) is None and well_known.NODE_JOB_LABEL not in pod.labels
    ]
    return _unaffected_chains(cluster, decision, pods)


def _node_state(cluster: Cluster, decision: Decision, node: str) -> str:
    health = decision.healths.get(node)
    if health is None:
        return "no longer in the cluster"
    parts = [
        f"{health.state} ({health.reason})" if health.reason else health.state,
        *health.untrusted.values(),
    ]
    if source := decision.under_maintenance.get(node):
        parts.append(f"under maintenance, as declared by {source}")
        if pods := npu_pods_on(cluster, node):
            parts.append(f"not drained, with {count(len(pods), 'NPU pod')} left")
        else:
            parts.append("drained" if our_taints(cluster.nodes[node]) else "not drained until it is tainted")
    is_tainted = node in decision.tainted_nodes
    parts.append("tainted by the reconciler" if is_tainted else "not tainted by the reconciler")
    if any(lag.node == node and lag.schedulers for lag in decision.ledger.scheduler_lags):
        parts.append("the scheduler does not avoid its unhealthy chips yet")
    return "; ".join(parts)


def _describe_pod(namespace: str, name: str, node: str, chips: Sequence[str]) -> str:
    location = f"on {node} {', '.join(chips)}".rstrip() if node else "with no node"
    return f"Pod {namespace}/{name} {location}"


def _move_chain(move: Move) -> DecisionChain:
    action = "evict the pod" if move.mode == "grace" else "force-delete the pod"
    if move.group and move.group.size > 1:
        action += f", together with its eviction group of {move.group.size} pods"
    if move.surge_times:
        action = "start the replacement, and evict the pod once the replacement is Ready"
    elif move.voluntary:
        action += "; the pod still works, so another node must have room for the replacement first"
    stages = [("issued", move.issued_at), ("pod gone", move.gone_at), ("ended", move.done_at)]
    if surge := move.surge_times:
        stages = [("replacement started", surge.detached_at), ("replacement Ready", surge.ready_at), *stages]
    timings = ", ".join(
        f"{stage} after {_format_seconds(at - move.noticed_at)}" for stage, at in stages if at is not None
    )
    outcome = f"{move.state}: {move.reason}" + (f" ({timings})" if timings else "")
    subject = _describe_pod(move.namespace, move.pod, move.node, move.chips)
    return DecisionChain(subject, move.noticed_at, move.report, move.fault, move.policy, action, outcome)


def _skipped_chain(skipped: SkippedEviction) -> DecisionChain:
    if skipped.until is None:
        outcome = "the pod is still on the affected chip or node"
    else:
        outcome = (
            "the problem ended, or the pod was removed, "
            f"after {_format_seconds(skipped.until - skipped.noticed_at)}"
        )
    return DecisionChain(
        subject=_describe_pod(skipped.namespace, skipped.pod, skipped.node, skipped.chips),
        at=skipped.noticed_at,
        report=skipped.report,
        level=skipped.fault,
        policy=skipped.policy or "none",
        decision=f"do not evict: {skipped.reason}",
        outcome=outcome,
    )


def _isolation_chain(isolation: Isolation, decision: Decision) -> DecisionChain:
    if isolation.until is None:
        outcome = f"isolated, by {decision.enforced[isolation]}"
    else:
        outcome = f"{isolation.outcome} ({_format_seconds(isolation.until - isolation.since)} later)"
    return DecisionChain(
        subject=isolation.location,
        at=isolation.since,
        report={"hold": "`reconciler hold`", "policy": "git"}.get(isolation.cause, "the node's faults"),
        level=isolation.reason,
        policy=isolation.policy or "none",
        decision="isolate the chip or node, and move the pods that use it"
        if isolation.moves_pods
        else "keep new pods off the chip or node",
        outcome=outcome,
    )


def _unaffected_chains(cluster: Cluster, decision: Decision, pods: Sequence[Pod]) -> Iterator[DecisionChain]:
    """Return explanations for pods that have no reason to be moved.

    Pods with the same explanation share one `DecisionChain`.
    """
    pods_by_chain: dict[DecisionChain, list[Pod]] = {}
    forecasts = {name: BudgetForecast.of_live(cluster, name) for name in {pod.namespace for pod in pods}}
    for pod in pods:
        pods_by_chain.setdefault(
            _unaffected_chain(cluster, decision, pod, forecasts[pod.namespace]), []
        ).append(pod)
    for chain, (first, *others) in pods_by_chain.items():
        subject = _describe_pod(first.namespace, first.name, first.node, sorted(first.chips, key=chip_id))
        yield chain._replace(subject=f"{subject}, and {len(others)} more" if others else subject)


def _unaffected_chain(
    cluster: Cluster, decision: Decision, pod: Pod, forecast: BudgetForecast
) -> DecisionChain:
    """Explain why a pod is not moved now, and what would happen to the pod after a fault.

    The field `subject` of the result is left empty, and the caller fills it in.
    """
    health = decision.healths.get(pod.node)
    faults = health.of_chips(pod.chips) if health else []
    if faults:
        report = "; ".join(dict.fromkeys(fault.source for fault in faults))
        level = "; ".join(map(str, faults))
    elif health and health.state == "monitored":
        report, level = health.monitored_by, "no fault"
    else:
        report, level = f"none: {health.reason if health else 'the pod has no node'}", "unknown"

    if well_known.NODE_JOB_LABEL in pod.labels:
        action = "do not evict: the pod runs a maintenance step or a burn-in test"
        return DecisionChain("", None, report, level, "none", action, "the node waits for the pod's result")
    evictability = evictability_of(cluster, pod)
    if evictability is None:
        action = "do not evict: no application or FaultPolicy covers the pod"
        if pod.uses_npus and (source := decision.under_maintenance.get(pod.node)):
            outcome = f"{pod.node} is not drained until the pod finishes, or its owner moves it"
            return DecisionChain("", None, source, "maintenance", "none", action, outcome)
        return DecisionChain("", None, report, level, "none", action, "a fault would not move the pod")
    if isinstance(evictability, NotEvictable):
        outcome = f"a fault would be reported, but the pod would not be moved: {evictability.reason}"
    else:
        outcome = _outcome_of_a_fault(pod, evictability, forecast)
    reason = (
        "the policy does not move a pod for this fault" if faults else "there is no reason to move the pod"
    )
    policy = evictability.policy_source or "none"
    return DecisionChain("", None, report, level, policy, f"do not evict: {reason}", outcome)


def _outcome_of_a_fault(pod: Pod, evictable: Evictable, forecast: BudgetForecast) -> str:
    moved = "the pod's whole eviction group" if evictable.grouping else "the pod"
    volcano = ", unless Volcano acts first" if evictable.volcano_first else ""
    outcome = f"a fault would move {moved} ({evictable.mode}){volcano}"
    block = forecast.block_of(pod, evictable)
    if block is None:
        return outcome
    if block.is_forced:
        voluntary = forecast.block_of_voluntary_move(pod, evictable)
        if voluntary is None:
            return outcome
        return f"{outcome}, but a hold or maintenance would not: {voluntary.message(may_force=False)}"
    until = " for as long as the pod is Ready" if block.spares_unready_pods else ""
    return f"after a fault, the move would be blocked{until}{volcano}: {block.message(may_force=True)}"


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(seconds)
