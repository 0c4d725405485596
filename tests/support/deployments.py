"""A `World` whose Deployment `chat` has ReplicaSets, which act on their pods as the real controllers do."""

import json
from dataclasses import replace

from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.remediation import holds
from reconciler.remediation.decision import with_moves
from reconciler.remediation.disruption_budgets import explain_refusal
from reconciler.remediation.enforcement import with_taints
from reconciler.remediation.executor.pod_owners import with_answer
from reconciler.remediation.pod_records import mark_issued, mark_refused
from reconciler.state.ledger import Ledger
from tests.support import objects
from tests.support.world import World, name_of

DENIED = "the reconciler may not patch pods"


class DeploymentWorld(World):
    """Pods `a`, `b`... of `chat` are Ready on n1. New pods are `new-1`, `new-2`..., and wait for `start`."""

    def __init__(self, replicas=1, nodes=2, policy=None, pod_spec=None, metadata=None, **spec):
        super().__init__(nodes, policy)
        self.pod_spec = pod_spec or {}
        self.created = []  # the names of the pods that ReplicaSets have created
        self.may_patch, self.may_create, self.schedules = True, True, True
        self.budget = None
        self.deploy("chat", replicas, metadata, **spec)
        for chip, name in enumerate("abcdefgh"[:replicas]):
            self.replica(name, chips=[chip])

    def deploy(self, name, replicas=1, metadata=None, **spec):
        """Add a Deployment, and its ReplicaSet NAME-1."""
        self.add(
            objects.replicated(
                "Deployment", name, objects.moved("grace") | (metadata or {}), replicas, **spec
            )
        )
        return self.replica_set(f"{name}-1", replicas)

    def replica_set(self, name, replicas):
        owner = self.workloads[name.rpartition("-")[0]]
        reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": owner.key.name, "uid": owner.uid}
        metadata = {"ownerReferences": [reference | {"controller": True}]}
        return self.add(objects.replicated("ReplicaSet", name, metadata, replicas), ours=False)

    def replica(self, name, node="n1", chips=(0,), of="chat-1"):
        return self.pod(name, node, chips, of=of, labels={"app": of.rpartition("-")[0]}, **self.pod_spec)

    def drain(self, *nodes):
        self.pool = {"maintenance": list(nodes or ["n1"])}
        return self

    def undrain(self):
        self.pool = {}
        return self

    def scale(self, replicas, replica_set="chat-1"):
        return self.change("chat", replicas=replicas).change(replica_set, replicas=replicas)

    def rolling_out(self, is_rolling_out=True):
        updates = self.workloads["chat"].updates._replace(is_rolling_out=is_rolling_out)
        return self.change("chat", updates=updates)

    def protect(self, field, value):
        self.budget = DisruptionBudget("ns", "pdb", {"matchLabels": {"app": "chat"}}, 0, field, str(value))
        return self

    def resume(self):
        self.ledger = holds.resume(self.ledger)
        return self

    def start(self, *names):
        for name in names:
            assert self.pods[name].node, f"{name} has no node"
            self.change(name, ready=True)
        return self

    def finish_terminating(self):
        self.pods = {name: pod for name, pod in self.pods.items() if not pod.terminating}
        return self

    @property
    def detached(self):
        return sorted(name for name, pod in self.pods.items() if pod.detached_from and not pod.terminating)

    @property
    def alive(self):
        return sorted(name for name, pod in self.pods.items() if not pod.terminating)

    @property
    def serving(self):
        return [name for name in self.alive if self.pods[name].ready]

    def step(self, after=0):
        self.now += after
        before = len(self.removed)
        for _ in range(30):
            state = self.ledger, dict(self.pods), self.nodes
            self.run_controllers()
            for _ in self.writes():
                pass
            if state == (self.ledger, self.pods, self.nodes):
                return sorted(self.removed[before:])
        raise AssertionError("the loop never becomes idle")

    def writes(self):
        """Make one decision and carry it out. Yield after each write, which is where a crash can happen."""
        decision = self.decision = self.decide()
        stored = Ledger.model_validate(json.loads(decision.ledger.model_dump_json()))
        self.ledger = stored.with_notes(decision.ledger.dump_notes())
        yield
        self.nodes = dict(with_taints(self.cluster, decision.taints).nodes)
        yield
        moves = {move.uid: move for move in decision.ledger.moves}
        for change in decision.owner_changes:
            pod = change.pod
            if self.may_patch:
                self.change(
                    pod.name, owner=change.owner, detached_from=None if change.is_hand_back else pod.owner
                )
            yield
            if not change.is_hand_back:
                answer = with_answer(moves[pod.uid], "" if self.may_patch else DENIED, self.now)
                self.ledger = with_moves(self.ledger, [answer])
        for uid in decision.evict:
            answer = self.evict(moves[uid])
            yield
            self.ledger = with_moves(self.ledger, [answer])

    def evict(self, move):
        self._count_budget()
        if self.budget and self.pods[move.pod].ready and not self.budgets[0].allowed:
            return mark_refused(move, explain_refusal(move, self.cluster))
        self.removed.append(move.pod)
        self.change(move.pod, terminating=True)
        return mark_issued(move, self.now)

    def run_controllers(self):
        """The garbage collector, the ReplicaSets, the scheduler and the disruption controller."""
        owners = {workload.uid for workload in self.workloads.values()}
        for pod in list(self.pods.values()):
            if pod.owner and pod.owner.uid not in owners:
                self.change(pod.name, terminating=True)
        for name, workload in self.workloads.items():
            if workload.key.kind == "ReplicaSet":
                self._reconcile(name, workload)
        for name in self.alive:
            if not self.pods[name].node:
                self._schedule(self.pods[name])
        self._count_budget()

    def _reconcile(self, name, replica_set):
        own = [
            pod for pod in map(self.pods.get, self.alive) if pod.owner and pod.owner.uid == replica_set.uid
        ]
        own.sort(key=lambda pod: (bool(pod.node), pod.ready, -int(pod.created)))
        for pod in own[: max(len(own) - replica_set.replicas, 0)]:
            self.change(pod.name, terminating=True)
        for _ in range(replica_set.replicas - len(own) if self.may_create else 0):
            self.created.append(f"new-{len(self.created) + 1}")
            self.replica(self.created[-1], node="", of=name)

    def _schedule(self, pod):
        taken = {(other.node, chip) for other in self.pods.values() for chip in other.chips}
        free = (
            (node.name, name_of(chip))
            for node in self.nodes.values()
            for chip in range(8)
            if node.ready and not node.taints and chip not in self.faults[node.name]
        )
        place = next((place for place in free if place not in taken), None) if self.schedules else None
        self.pods[pod.name] = (
            replace(pod, node=place[0], devices=place[1:], is_unschedulable=False)
            if place
            else replace(pod, is_unschedulable=True)
        )

    def _count_budget(self):
        if budget := self.budget:
            ready = sum(self.pods[name].labels["app"] == "chat" for name in self.serving)
            scale = self.workloads["chat"].replicas
            needed = 1000 - budget.allowed_with(1000, scale)
            self.budgets = [
                budget._replace(allowed=max(ready - needed, 0), ready_pods=ready, needed_pods=needed)
            ]
