"""Chooses the nodes that a procedure starts next, within its `maxUnavailable`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.maintenance import other_schedulers
from reconciler.remediation.maintenance.drains import (
    pods_to_move,
    remaining_pods,
    unscheduled_move,
    why_no_room,
    why_not_movable,
)
from reconciler.remediation.maintenance.procedures import Procedure
from reconciler.state.ledger import Ledger

_MAX_PROOFS = 4  # each proof of room takes time, and a fault may be waiting for the next decision
_SEARCH_PAUSE_SECONDS = 10  # for each 200 nodes of the cluster
_MAX_NAMED_NODES = 3


class Outage(NamedTuple):
    """Why a node counts for `maxUnavailable`."""

    reason: str
    allows_start: bool = False  # the procedure may work on the node, which takes no more nodes out of service
    is_brief: bool = False  # it ends with nobody's help


class Batch(NamedTuple):
    """The nodes to start now, and why no more are started."""

    nodes: Sequence[str] = ()
    reason: str = ""
    search_from: int = 0
    search_at: float = 0


@dataclass(frozen=True)
class BatchChooser:
    """Answers which of a procedure's nodes are out of service, and which to start next."""

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    isolated_nodes: Collection[str]  # tainted for an isolation, and not only until a scheduler catches up
    now: float

    def outages(self, procedure: Procedure) -> dict[str, Outage]:
        """Return the procedure's nodes that are out of service, including those that it works on."""
        busy = {progress.node: progress for progress in self.ledger.nodes_in_progress}
        own = {progress.node for progress in procedure.nodes_in_progress(self.ledger)}
        outages = dict.fromkeys(own, Outage("in progress"))
        for name in procedure.nodes:
            if name in own:
                continue
            if name not in self.cluster.nodes:
                outage: Outage | None = Outage("not in the cluster")
            elif procedure.is_rollout:
                outage = self._rollout_outage(procedure, name)
            elif other := busy.get(name):
                outage = Outage("other planned work", is_brief=other.is_rollout and not other.has_failed)
            else:
                outage = self.outage(name)
            if outage:
                outages[name] = outage
        return outages

    def choose(self, procedure: Procedure) -> Batch:
        """Return the nodes that the procedure can start now."""
        outages = self.outages(procedure)
        own = procedure.nodes_in_progress(self.ledger)
        # A rollout can fix what keeps a node from passing its checks, so it waits only for running Jobs.
        busy = {
            progress.node
            for progress in self.ledger.nodes_in_progress
            if progress.procedure == procedure.id or progress.job or progress.phase == "steps"
            if not (progress.has_failed and progress.procedure != procedure.id)
        }
        waiting = [node for node in procedure.pending if node not in busy]
        already_out = [node for node in waiting if node in outages and outages[node].allows_start]
        in_service = [node for node in waiting if node not in outages]
        slots = procedure.max_unavailable - len(own)
        spare = procedure.max_unavailable - len(outages)
        if not procedure.max_unavailable:
            return Batch(reason="waiting for the DaemonSet's controller to see the change")
        if slots <= 0:
            return Batch()
        if not (already_out or (in_service and spare > 0)):
            return Batch(reason=self._why_none_can_start(procedure, outages, bool(in_service)))
        if procedure.is_rollout:
            return Batch([*already_out, *in_service[: max(spare, 0)]][:slots])
        if reason := other_schedulers.why_outages_are_unknown(self.cluster, procedure, self.now):
            return Batch(reason=reason)
        if move := unscheduled_move(self.cluster, self.ledger):
            return Batch(
                reason=f"waiting for the replacement of Pod {move.namespace}/{move.pod} to get a node"
            )
        if self.now < procedure.status.search_at:
            status = procedure.status
            return Batch((), status.reason, status.search_from, status.search_at)
        candidates = [*self.ranked(already_out), *(self.ranked(in_service) if spare > 0 else ())]
        draining = [progress.node for progress in own if progress.phase == "draining"]
        return self._choose_with_room(procedure, candidates, outages, draining, slots, spare)

    def ranked(self, nodes: Iterable[str]) -> list[str]:
        """Sort nodes by how easy they are to drain: idle nodes first, and those that need a wait last."""
        busy = other_schedulers.busy_nodes(self.ledger, self.now)

        def effort(node: str) -> tuple[bool, int, int, str]:
            pods = [pod for pod in remaining_pods(self.cluster, node) if not pod.terminating]
            has_to_wait = node in busy or any(why_not_movable(self.cluster, pod) for pod in pods)
            chips = sum(pod.requests.get(resource, 0) for pod in pods for resource in pod.npu_resources)
            return has_to_wait, chips, len(pods), node

        return sorted(nodes, key=effort)

    def _choose_with_room(
        self,
        procedure: Procedure,
        candidates: Sequence[str],
        outages: Mapping[str, Outage],
        draining: Sequence[str],
        slots: int,
        spare: int,
    ) -> Batch:
        """Take candidates for as long as the other nodes can hold the work.

        One decision makes only a few proofs of room, so it can take several decisions to fill a batch.
        """
        status = procedure.status
        closed = {*self.isolated_nodes, *self.cluster.under_maintenance}
        closed |= {progress.node for progress in self.ledger.nodes_in_progress if progress.keeps_taint}
        later = self.now + _SEARCH_PAUSE_SECONDS * max(len(self.cluster.nodes) / 200, 1)
        chosen: list[str] = []
        refusals: list[str] = []
        proofs, moving = 0, pods_to_move(self.cluster, draining)
        first = status.search_from if status.search_from < len(candidates) else 0
        for index, node in enumerate(candidates[first:], first):
            is_full = len(chosen) == slots or (node not in outages and spare <= 0)
            # Pods beyond `maxMoves` would only wait, while their nodes are out of service.
            if (
                is_full
                or moving >= self.cluster.safety_limits.max_moves
                or (chosen and proofs == _MAX_PROOFS)
            ):
                break
            if proofs == _MAX_PROOFS:
                return Batch((), status.reason if first else refusals[0], index, later)
            own_pods = pods_to_move(self.cluster, [node])
            if own_pods and (untainted := self._node_without_pending_taint(procedure, node)):
                return Batch(chosen, f"waiting for {untainted} to get the taint {well_known.PENDING_TAINT}")
            batch = [*draining, *chosen, node]
            proofs += 1 if moving or own_pods else 0
            if (moving or own_pods) and (
                reason := why_no_room(self.cluster, self.healths, self.ledger, batch, closed)
            ):
                refusals.append(f"{node} is not drained yet, because {reason}")
                continue
            chosen.append(node)
            moving += own_pods
            spare -= 0 if node in outages else 1
        if first and not chosen:
            return Batch((), status.reason, 0, later)
        return Batch(chosen, refusals[0] if refusals else "")

    def _node_without_pending_taint(self, procedure: Procedure, candidate: str) -> str:
        """Return a node that could attract the candidate's pods although it is not done, or ""."""
        for name in nodes_to_avoid(procedure, self.ledger):
            node = self.cluster.nodes.get(name)
            if (
                node
                and name != candidate
                and all(taint["key"] != well_known.PENDING_TAINT for taint in node.taints)
            ):
                return name
        return ""

    def outage(self, name: str) -> Outage | None:
        """Return why a node is out of service, apart from any planned work, or None if it is not."""
        node, health = self.cluster.nodes[name], self.healths[name]
        if not node.ready:
            return Outage("not Ready")
        if name in self.cluster.declared_maintenance:
            return Outage("under maintenance")
        if node.is_cordoned:  # somebody else may be working on the node
            return Outage("cordoned")
        other = other_schedulers.outage_of(self.ledger, name, self.now)
        if other and not other.allows_start:  # as with a cordon, a fault on the node does not override this
            return Outage(other.reason, is_brief=other.is_brief)
        if name in self.isolated_nodes:
            return Outage("isolated", allows_start=True)
        if health.state == "unknown":
            return Outage("unknown health")
        if any(fault.is_fatal and not fault.chip for fault in health.faults):
            return Outage("faulty", allows_start=True)
        if node.capacity and not any(node.allocatable.get(resource) for resource in node.capacity):
            return Outage("no allocatable chips", allows_start=True)
        if other:
            return Outage(other.reason, allows_start=True)
        # Its isolation has ended, or a scheduler lags. The node is back only when the taint has gone.
        if any(taint["key"] == well_known.ISOLATED_TAINT for taint in node.taints):
            return Outage("about to lose its taint", is_brief=True)
        return None

    def _rollout_outage(self, procedure: Procedure, name: str) -> Outage | None:
        if not self.cluster.nodes[name].ready:
            return Outage("not Ready")
        pod = procedure.pods.get(name)
        if pod is None or pod.terminating or not pod.ready:
            # Under maintenance, the pod may be down because its driver is, and a new pod would fail too.
            return Outage("its pod is not Ready", allows_start=name not in self.cluster.declared_maintenance)
        return None

    def _why_none_can_start(
        self, procedure: Procedure, outages: Mapping[str, Outage], is_limited: bool
    ) -> str:
        own = {progress.node for progress in procedure.nodes_in_progress(self.ledger)}
        others = [node for node in outages if node not in own and (is_limited or node in procedure.pending)]
        if all(outages[node].is_brief for node in others):
            return "" if own else "waiting for other work on the nodes to finish"
        named = ", ".join(f"{node} ({outages[node].reason})" for node in others[:_MAX_NAMED_NODES])
        if len(others) > _MAX_NAMED_NODES:
            named += f" and {len(others) - _MAX_NAMED_NODES} more"
        if not is_limited:
            return (
                f"the remaining nodes are out of service for other reasons: {named}; return them to service"
            )
        return (
            f"maxUnavailable allows {procedure.max_unavailable}, and counts the nodes that are out of "
            f"service for other reasons: {named}; return them to service, or raise maxUnavailable"
        )


def nodes_to_avoid(procedure: Procedure, ledger: Ledger) -> list[str]:
    """Return the nodes that new pods should avoid if they can, because they would have to move again.

    Until one node is done there is nothing to prefer, so a plan that fails at once touches no other node.
    """
    own = procedure.nodes_in_progress(ledger)
    is_stopped = any(progress.has_failed for progress in own)
    if procedure.is_rollout or is_stopped or len(procedure.pending) == len(procedure.nodes):
        return []
    started = {progress.node for progress in own}
    return [node for node in procedure.pending if node not in started]
