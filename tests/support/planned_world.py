"""A `World` that also has Jobs, a DaemonSet, a scheduler and a clock, for tests of planned work."""

import json
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.core import well_known
from reconciler.core.objects import Key, value_at
from reconciler.remediation.deadlines import next_deadline
from reconciler.remediation.decision import decide, with_moves
from reconciler.remediation.executor.pod_owners import with_answer
from reconciler.remediation.maintenance.controls import resume_planned_work
from reconciler.state.inventory import source_key
from tests.support import objects
from tests.support.objects import CHIP
from tests.support.world import World, name_of

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "example.com/step:1"}]}}
BURN_IN = {"burnIn": {"template": TEMPLATE}}
PLUGIN = Key("apps", "DaemonSet", "ns", "plugin")
PLUGIN_LABELS = {"name": "ascend-device-plugin-ds"}


def step(name, **fields):
    return {"name": name, "template": TEMPLATE, **fields}


def plan(name="driver", **spec):
    nodes = {} if "nodes" in spec else {"pools": ["a2"]}
    defaults = {"version": "1", "namespace": "ns", "steps": [step("install")], **nodes}
    return objects.manifest(objects.OURS, "MaintenancePlan", name, spec=defaults | spec)


class PlannedWorld(World):
    """`run` lets time pass. Meanwhile, Jobs finish, pods are replaced, and nodes reboot."""

    def __init__(self, nodes=3, chips=None, pool=None, policy=None, planned=True, **spec):
        super().__init__(nodes, policy=policy, chips=chips, pool=pool)
        self.plans = [plan(**spec)] if planned else []
        self.jobs = {}  # every Job that was created, by name
        self.runs = []  # the node and the step of each
        self.failing = set()  # a node and a step whose Job fails
        self.hanging = set()  # a node and a step whose Job never ends
        self.after = {}  # by node and step: a function to call when the Job ends
        self.replaced = []  # the nodes on which the DaemonSet's pod was deleted
        self.bad_generations = set()
        self.loses_requests = lambda: False
        self.after_decision = lambda decision: None
        owner = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": "chat",
            "uid": "chat",
            "controller": True,
        }
        self.add(objects.replicated("ReplicaSet", "chat-1", {"ownerReferences": [owner]}), ours=False)
        self._scale(0)

    def serve(self, *nodes, size=1):
        """Give the Deployment one Ready pod of `size` chips on each of these nodes."""
        self.size = size
        self._scale(len(nodes))
        for node in nodes:
            self._add_replica(node)
        return self

    def daemon_set(self, generation=1, revision=None, **rollout):
        """Declare the Device Plugin with `rollout`, or change its template."""
        self.generation, self.revision, self.rollout = generation, revision or f"r{generation}", rollout
        if "plugin" not in self.workloads:
            self._update_daemon_set()
            for node in self.nodes:
                self._add_plugin_pod(node)
        return self._update_daemon_set()

    def lose_chip(self, node):
        chips = frozenset(map(name_of, range(7)))
        return self.change(node, chips=chips, capacity={CHIP: 7}, allocatable={CHIP: 7, "pods": 110})

    def regain_chip(self, node):
        chips = frozenset(map(name_of, range(8)))
        return self.change(node, chips=chips, capacity={CHIP: 8}, allocatable={CHIP: 8, "pods": 110})

    def reboot(self, node):
        return self.change(node, boot_id=f"boot at {self.now}", ready=True)

    def resume(self):
        self.ledger = resume_planned_work(self.ledger, self.now)
        return self

    @property
    def cluster(self):
        cluster = super().cluster
        application = replace(
            cluster.applications["default"],
            maintenance_plans=tuple(map(MaintenancePlan.model_validate, self.plans)),
            sources={source_key(PLUGIN, "rollout"): "plugin.yaml:1"},
            namespace="ns",
        )
        return replace(cluster, applications={"default": application})

    def decide(self):
        cluster = self.cluster
        decision = decide(cluster, self.ledger, self.now)
        self.deadline = next_deadline(cluster, decision, self.now)
        self.after_decision(decision)
        if not self.loses_requests():
            for job in decision.planned_work.jobs:
                self._create_job(job)
            for pod in decision.planned_work.pods_to_delete:
                self.replaced.append(pod.node)
                del self.pods[pod.name]
            for change in decision.owner_changes:
                decision = self._change_owner(decision, change)
        return decision

    def run(self, seconds=300, until=lambda: False):
        """Let time pass. The loop wakes only for a change in the cluster or for a deadline of its own."""
        end = self.now + seconds
        self.step()
        while self.now < end and not until():
            has_changed = self._run_controllers()
            self.now = self.now + 1 if has_changed else min(self.deadline or end, end)
            self.step()
        return self

    def progress(self, node):
        return [progress for progress in self.ledger.node_progress if progress.node == node][-1]

    @property
    def status(self):
        return self.ledger.procedures[-1]

    @property
    def closed(self):
        """The nodes that have a NoSchedule taint."""
        return self.with_effect("NoSchedule")

    def with_effect(self, effect):
        return {
            name
            for name, node in self.nodes.items()
            if any(taint["effect"] == effect for taint in node.taints)
        }

    @property
    def moves_per_replica(self):
        return len(self.removed) / self.workloads["chat"].replicas

    @property
    def repeated_runs(self):
        return [run for run, times in Counter(self.runs).items() if times > 1]

    @property
    def _date(self):
        return datetime.fromtimestamp(self.now, UTC).isoformat()

    def _scale(self, replicas):
        self.change("chat", replicas=replicas).change("chat-1", replicas=replicas)

    def _change_owner(self, decision, change):
        pod = change.pod
        self.change(pod.name, owner=change.owner, detached_from=None if change.is_hand_back else pod.owner)
        if change.is_hand_back:
            return decision
        move = next(move for move in decision.ledger.moves if move.uid == pod.uid)
        return replace(decision, ledger=with_moves(decision.ledger, [with_answer(move, "", self.now)]))

    def _create_job(self, job):
        name = job["metadata"]["name"]
        if name not in self.workloads:
            self.jobs[name] = job
            self.runs.append(self._run_of(job))
            self.add(job, ours=False)

    def _run_of(self, job):
        return value_at(job, ("spec", "template", "spec", "nodeName")), job["metadata"]["labels"][
            well_known.NODE_JOB_LABEL
        ]

    def _run_controllers(self):
        """Make one round of changes. Return whether anything has changed."""
        before = (dict(self.pods), dict(self.workloads))
        for name, job in self.jobs.items():
            run = self._run_of(job)
            if (
                name in self.workloads
                and self.workloads[name].node_job.is_running
                and run not in self.hanging
            ):
                condition = {"type": "Failed" if run in self.failing else "Complete", "status": "True"}
                self.add(job, ours=False, status={"conditions": [condition], "completionTime": self._date})
                self.after.get(run, lambda: None)()
        for pod in list(self.pods.values()):
            if pod.terminating:
                del self.pods[pod.name]
        self._run_deployment()
        if "plugin" in self.workloads:
            for node in self.nodes.keys() - {pod.node for pod in self._pods_of("plugin")}:
                self._add_plugin_pod(node)
            self._update_daemon_set()
        return before != (self.pods, self.workloads)

    def _run_deployment(self):
        replicas = sorted(self._pods_of("chat-1"), key=lambda pod: (not pod.ready, not pod.node))
        for pod in replicas[self.workloads["chat-1"].replicas :]:
            self.change(pod.name, terminating=True)
        for pod in replicas:
            self.change(pod.name, ready=bool(pod.node))
        for _ in range(self.workloads["chat-1"].replicas - len(replicas)):
            self._add_replica("")
        # As kube-scheduler does: an empty node is best, but a PreferNoSchedule taint weighs more.
        for pod in self._pods_of("chat-1"):
            usable = [
                name
                for name, node in self.nodes.items()
                if node.ready and name not in self.closed and len(self._free_chips(name)) >= self.size
            ]
            if usable and not pod.node:
                avoided = self.with_effect("PreferNoSchedule")
                node = min(usable, key=lambda name: (name in avoided, -len(self._free_chips(name))))
                devices = tuple(map(name_of, self._free_chips(node)[: self.size]))
                self.change(pod.name, node=node, devices=devices)

    def _pods_of(self, workload):
        return [pod for pod in self.pods.values() if pod.owner and pod.owner.uid == workload]

    def _free_chips(self, node):
        used = {chip for pod in self.pods.values() if pod.node == node for chip in pod.chips}
        offered = self.nodes[node].chips - used
        return [chip for chip in range(8) if name_of(chip) in offered and chip not in self.faults[node]]

    def _add_replica(self, node):
        chips = self._free_chips(node)[: self.size] if node else range(self.size)
        self.pod(f"replica-{self._pods_created}", node, tuple(chips), "chat-1")

    def _add_plugin_pod(self, node):
        name = f"plugin-{node}-{self._pods_created}"
        labels = {"pod-template-generation": str(self.generation), "controller-revision-hash": self.revision}
        self.pod(name, node, (), "plugin", labels | PLUGIN_LABELS, tolerations=[{"operator": "Exists"}])
        self.change(name, created=self._date)
        if self.generation in self.bad_generations:
            self.change(name, ready=False, stuck_reason="ImagePullBackOff")

    def _update_daemon_set(self):
        pods = self._pods_of("plugin")
        annotations = {
            well_known.ROLLOUT: json.dumps(self.rollout),
            "deprecated.daemonset.template.generation": str(self.generation),
        }
        body = objects.manifest(
            "apps/v1",
            "DaemonSet",
            "plugin",
            {"annotations": annotations},
            spec={"updateStrategy": {"type": "OnDelete"}, "template": objects.pod_template()},
        )
        updated = sum(pod.labels["controller-revision-hash"] == self.revision for pod in pods)
        return self.add(body, status={"currentNumberScheduled": len(pods), "updatedNumberScheduled": updated})
