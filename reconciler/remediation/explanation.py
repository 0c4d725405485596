"""Why a pod, a workload or a node was acted on, or was not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.ascend.chips import chip_id
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.errors import Failure
from reconciler.core.objects import group_of
from reconciler.core.wording import count, suggestion
from reconciler.remediation.decision import Decision
from reconciler.remediation.evictability import NotEvictable, decide_owner
from reconciler.state.ledger import Episode, Isolation, Move, SkippedEviction
from reconciler.workloads.registry import WORKLOAD_KINDS

_ALIASES = {"no": "node", **{alias: kind.name for kind in WORKLOAD_KINDS.values() for alias in kind.aliases}}
_RECENT = 20


class Chain(NamedTuple):
    subject: str
    at: float | None  # when it began; None for how things stand
    report: str
    level: str
    policy: str
    decision: str
    outcome: str


@dataclass(frozen=True)
class Explanation:
    target: str
    state: str
    faults: Sequence[Episode]
    chains: Sequence[Chain]


class _Target(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


def explain(cluster: Cluster, decision: Decision, text: str, namespace: str | None) -> Explanation:
    ledger = decision.ledger
    past: list[Move | SkippedEviction] = [*ledger.moves, *ledger.stays]
    live = [(pod, _targets_of_pod(cluster, pod)) for pod in cluster.pods]
    recorded = [
        (record, _targets_of_record(record)) for record in sorted(past, key=lambda each: each.noticed_at)
    ]
    known = {target for _, targets in (*live, *recorded) for target in targets}
    known |= {_Target("node", "", name) for name in cluster.nodes}
    known |= {
        _workload_target(each.api_version, str(each), each.key.namespace)
        for each in cluster.workloads.values()
    }
    target = _resolve(text, namespace, known)

    records = [record for record, targets in recorded if target in targets][-_RECENT:]
    chains = [_move_chain(each) if isinstance(each, Move) else _stay_chain(each) for each in records]
    if target.kind == "node":
        isolations = (each for each in ledger.isolations if each.node == target.name)
        chains = sorted(
            [*chains, *(_isolation_chain(each, decision) for each in isolations)],
            key=lambda each: each.at or 0,
        )
        faults = [each for each in ledger.episodes if each.node == target.name][-_RECENT:]
        return Explanation(str(target), _node_state(cluster, decision, target.name), faults, chains)
    pods = [pod for pod, targets in live if target in targets and not pod.terminating]
    busy = {move.uid for move in ledger.open_moves} | {
        stay.uid for stay in ledger.stays if stay.until is None
    }
    chains += _outlooks(cluster, decision, [pod for pod in pods if pod.uid not in busy])
    state = f"{sum(pod.ready for pod in pods)} of {count(len(pods), 'pod')} Ready" if pods else "no live pod"
    return Explanation(str(target), state, (), chains)


def _resolve(text: str, namespace: str | None, known: set[_Target]) -> _Target:
    *qualifiers, name = text.split("/")

    def is_qualified(target: _Target, word: str) -> bool:
        return (
            word == target.namespace
            or _ALIASES.get(word.lower(), word.lower().removesuffix("s")) == target.kind
        )

    found = sorted(
        target
        for target in known
        if target.name == name
        and target.namespace in ("", namespace or target.namespace)
        and all(is_qualified(target, word) for word in qualifiers)
    )
    if len(found) > 1:
        raise Failure("usage", f"{text} could be {' or '.join(map(str, found[:4]))}; write one of those")
    if not found:
        alike = sorted(str(target) for target in known if target.name == name)
        hint = f"did you mean {alike[0]}?" if alike else suggestion(name, {target.name for target in known})
        hint = hint if hint.startswith("did") else "write NAME, KIND/NAME or KIND/NAMESPACE/NAME"
        raise Failure("usage", f"no node, workload or pod is called {text}; {hint}")
    return found[0]


def _workload_target(api_version: str, workload: str, namespace: str) -> _Target:
    kind, name = workload.split("/", 1)
    registered = WORKLOAD_KINDS.get((group_of(api_version), kind))
    return _Target(registered.name if registered else kind.lower(), namespace, name)


def _targets_of_pod(cluster: Cluster, pod: Pod) -> set[_Target]:
    workload = cluster.workload_of(pod)
    owner = (
        [_workload_target(workload.api_version, str(workload), pod.namespace)]
        if workload and workload.key.kind != "Node"
        else []
    )
    return {_Target("pod", pod.namespace, pod.name), *owner}


def _targets_of_record(record: Move | SkippedEviction) -> set[_Target]:
    names = [record.pod, *([record.replacement] if isinstance(record, Move) and record.replacement else [])]
    return {
        *(_Target("pod", record.namespace, name) for name in names),
        _workload_target(record.workload_api_version, record.workload, record.namespace),
        *([_Target("node", "", record.node)] if record.node else []),
    }


def _node_state(cluster: Cluster, decision: Decision, node: str) -> str:
    health = decision.healths.get(node)
    if health is None:
        return "no longer in the cluster"
    parts = [health.state + (f" ({health.reason})" if health.reason else ""), *health.untrusted.values()]
    parts += [f"under maintenance by {cluster.maintained[node]}"] if node in cluster.maintained else []
    return "; ".join([*parts, "closed by our taint" if node in decision.closed_nodes else "no taint of ours"])


def _subject(record: Move | SkippedEviction) -> str:
    place = f"on {record.node} {', '.join(record.chips)}".rstrip() if record.node else "with no node"
    return f"Pod {record.namespace}/{record.pod} {place}"


def _move_chain(move: Move) -> Chain:
    how = "evict it" if move.mode == "grace" else "delete it at once"
    how += f", with its group of {move.group.size}" if move.group and move.group.size > 1 else ""
    how += "; it is a voluntary move, which needs room elsewhere" if move.voluntary else ""
    stages = (("issued", move.issued_at), ("pod gone", move.gone_at), ("ended", move.done_at))
    timings = ", ".join(
        f"{stage} after {_seconds(at - move.noticed_at)}" for stage, at in stages if at is not None
    )
    outcome = f"{move.state}: {move.reason}" + (f" ({timings})" if timings else "")
    return Chain(_subject(move), move.noticed_at, move.report, move.fault, move.policy, how, outcome)


def _stay_chain(stay: SkippedEviction) -> Chain:
    outcome = (
        "it is still there"
        if stay.until is None
        else f"the cause or the pod went after {_seconds(stay.until - stay.noticed_at)}"
    )
    return Chain(
        _subject(stay),
        stay.noticed_at,
        stay.report,
        stay.fault,
        stay.policy or "none",
        f"leave it: {stay.reason}",
        outcome,
    )


def _isolation_chain(isolation: Isolation, decision: Decision) -> Chain:
    report = {"hold": "`reconciler hold`", "policy": "git"}.get(isolation.cause, "the node's faults")
    if isolation.until is None:
        outcome = f"isolated, by {decision.enforced[isolation]}"
    else:
        outcome = f"{isolation.outcome} ({_seconds(isolation.until - isolation.since)} later)"
    action = "isolate it, and move its pods" if isolation.vacate else "keep new pods off it"
    return Chain(
        isolation.place, isolation.since, report, isolation.reason, isolation.rule or "none", action, outcome
    )


def _outlooks(cluster: Cluster, decision: Decision, pods: Sequence[Pod]) -> Iterator[Chain]:
    """For pods with no cause to move: why not, and what a fault would bring. Alike ones are told once."""
    alike: dict[Chain, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(_outlook(cluster, decision, pod), []).append(pod)
    for chain, (first, *others) in alike.items():
        place = (
            f"on {first.node} {', '.join(sorted(first.chips, key=chip_id))}".rstrip()
            if first.node
            else "with no node"
        )
        more = f", and {len(others)} more" if others else ""
        yield chain._replace(subject=f"Pod {first.namespace}/{first.name} {place}{more}")


def _outlook(cluster: Cluster, decision: Decision, pod: Pod) -> Chain:
    health, owner = decision.healths.get(pod.node), decide_owner(cluster, pod)
    faults = health.of_chips(pod.chips) if health else []
    report = "; ".join(dict.fromkeys(each.source for each in faults)) or (
        health.monitored_by if health else ""
    )
    level = "; ".join(map(str, faults)) or "no fault"
    if not (health and health.state == "monitored") and not faults:
        report, level = f"none: {health.reason if health else 'the pod has no node'}", "unknown"
    if owner is None:
        return Chain(
            "",
            None,
            report,
            level,
            "none",
            "leave it: no repository or FaultPolicy covers it",
            "it stays, whatever happens",
        )
    if isinstance(owner, NotEvictable):
        outcome = f"a fault would only be reported: {owner.reason}"
    else:
        first = ", after Volcano's turn" if owner.volcano_first else ""
        outcome = f"a fault would move {'its whole group' if owner.group else 'it'} ({owner.mode}){first}"
    why = "its policy does not move a pod for that" if faults else "it has no cause to move"
    return Chain("", None, report, level, owner.rule or "none", f"leave it: {why}", outcome)


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(seconds)
