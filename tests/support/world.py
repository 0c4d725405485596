"""A cluster as plain values, for the decision code. Objects go in as the API server would give them."""

import json
from dataclasses import replace

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.node_pool import NodePool
from reconciler.ascend.clusterd import ClusterDReport, parse_shard
from reconciler.ascend.device_info import parse_device_info
from reconciler.ascend.node_info import parse_node_info
from reconciler.cluster.applications import Application
from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.cluster.limits import Limits
from reconciler.cluster.nodes import Node
from reconciler.cluster.parsing import parse_pod, with_resolved_pods
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.decision import decide, with_moves
from reconciler.remediation.enforcement import with_taints
from reconciler.remediation.pod_records import mark_forced, mark_issued
from reconciler.state.ledger import Ledger
from reconciler.workloads.live import Workload
from tests.support import objects
from tests.support.objects import CHIP

START = 1_800_000_000
SEPARATE = ("SeparateNPU", "80E3A201")


def name_of(chip):
    return f"Ascend910-{chip}" if isinstance(chip, int) else chip


class World:
    """Nodes n1, n2... of eight chips, a Deployment `chat` of ours, and a loop's ledger."""

    def __init__(self, nodes=2, policy=None, chips=None, pool=None):
        self.now = START
        self.ledger = Ledger()
        self.removed = []  # the names of the evicted pods
        self._pods_created = 0
        self.nodes = {
            f"n{i}": Node(f"n{i}", {CHIP: 8}, {CHIP: 8, "pods": 110}, chips=frozenset(map(name_of, range(8))))
            for i in range(1, nodes + 1)
        }
        self.faults = {name: {} for name in self.nodes}  # by node and chip: level and code
        self.reports, self.node_reports, self.pod_groups = {}, {}, {}
        self.aggregate = None
        self.budgets = []
        self.messages = []
        self.limits = Limits()
        self.unread_kinds = set()
        self.pods, self.workloads, self.ours = {}, {}, set()
        self.policies = [policy] if policy else []
        self.chip_policy = chips
        self.pool = pool or {}
        self.add(objects.replicated("Deployment", "chat", objects.moved("grace")))

    def add(self, body, ours=True, **fields):
        name = body["metadata"]["name"]
        body = {**body, "metadata": {"namespace": "ns", "uid": name, **body["metadata"]}, **fields}
        self.workloads[name] = workload = Workload.of(body)
        self.ours = self.ours | {workload.key} if ours else self.ours - {workload.key}
        return self

    def pod(
        self, name, node="n1", chips=(0,), of="chat", labels=None, annotations=None, resources=None, **spec
    ):
        """Add a Ready pod. `of` is a workload's name, an owner reference, or None."""
        self._pods_created += 1
        if isinstance(of, str):
            key = self.workloads[of].key
            of = {"apiVersion": self.workloads[of].api_version, "kind": key.kind, "name": of, "uid": of}
        devices = {"huawei.com/AscendReal": ",".join(map(name_of, chips))} if node else {}
        requests = resources
        if requests is None:
            requests = {CHIP: str(len(chips))} if chips else {}
        metadata = {
            "namespace": "ns",
            "name": name,
            "uid": f"{name}-{self._pods_created:08}",
            "creationTimestamp": str(int(self.now)),
            "labels": labels or {},
            "annotations": devices | (annotations or {}),
            "ownerReferences": [of | {"controller": True}] if of else [],
        }
        spec = {"nodeName": node, "containers": [{"resources": {"requests": requests}}], **spec}
        status = {"conditions": [{"type": "Ready", "status": str(bool(node))}]}
        self.pods[name] = parse_pod({"metadata": metadata, "spec": spec, "status": status})
        return self

    def change(self, name, **fields):
        """Change fields of the pod, node or workload with this name."""
        by_name = next(known for known in (self.pods, self.nodes, self.workloads) if name in known)
        by_name[name] = replace(by_name[name], **fields)
        return self

    def fault(self, node="n1", chip=0, level=SEPARATE[0], code=SEPARATE[1]):
        """Fail a chip as the Device Plugin would: report it, and lower the node's allocatable."""
        self.faults[node][chip] = (level, code)
        return self._update_allocatable(node)

    def heal(self, node="n1", chip=0):
        self.faults[node].pop(chip, None)
        return self._update_allocatable(node)

    def report(self, node="n1", age=0, switch=None, **lists):
        """Give a node a fixed report. `lists` are the entries of its DeviceList, by suffix."""
        devices = {f"{CHIP}-{suffix}": value for suffix, value in ({"Unhealthy": ""} | lists).items()}
        data = objects.report_data(devices=devices, now=self.now - age)
        self.reports[node] = parse_device_info(
            data | ({"SwitchInfoCfg": json.dumps(switch)} if switch else {})
        )
        return self

    def noded(self, node, status, age=0):
        self.node_reports[node] = parse_node_info(objects.node_info_data(status, self.now - age))
        return self

    def clusterd(self, unhealthy_nodes=(), public=(), age=0, **unhealthy):
        """Set ClusterD's report. Each item of `public` is a node, a chip, a level and a code."""
        entries = {}
        for node in self.nodes:
            records = [
                objects.fault_record(name_of(chip), *rest, "PublicFault")
                for at, chip, *rest in public
                if at == node
            ]
            lists = {
                f"{CHIP}-Unhealthy": ",".join(map(name_of, unhealthy.get(node, ()))),
                f"{CHIP}-Fault": json.dumps(records),
            }
            entries[f"mindx-dl-deviceinfo-{node}"] = {"DeviceList": lists, "UpdateTime": self.now - age}
        nodes = {f"mindx-dl-nodeinfo-{node}": {"NodeStatus": "UnHealthy"} for node in unhealthy_nodes}
        shards = {"cluster-info-device-0": entries, "cluster-info-node-cm": nodes}
        self.aggregate = ClusterDReport.of(
            parse_shard(name, {name: json.dumps(shard)}) for name, shard in shards.items()
        )
        return self

    def disruption_budget(self, allowed):
        self.budgets.append(DisruptionBudget("ns", "pdb", {}, allowed))
        return self

    @property
    def cluster(self):
        application = Application(
            frozenset(self.ours),
            (NodePool.model_validate(objects.pool(**{"nodes": [f"n[1-{len(self.nodes)}]"]} | self.pool)),),
            tuple(FaultPolicy.model_validate(objects.policy(**spec)) for spec in self.policies),
            tuple(
                ChipPolicy.model_validate(objects.chip_policy(**spec)) for spec in [self.chip_policy] if spec
            ),
        )
        reports = {node: self._report(node) for node in self.nodes if node not in self.reports}
        cluster = Cluster(
            nodes=dict(self.nodes),
            reports={
                "Device Plugin": reports | {node: report for node, report in self.reports.items() if report},
                "NodeD": self.node_reports,
                "ClusterD": self.aggregate,
            },
            pods=list(self.pods.values()),
            workloads={workload.uid: workload for workload in self.workloads.values()},
            applications={"default": application},
            pod_groups=self.pod_groups,
            budgets=self.budgets,
            messages=self.messages,
            limits=self.limits,
            unread_kinds=frozenset(self.unread_kinds),
        )
        return with_resolved_pods(cluster)

    def decide(self):
        return decide(self.cluster, self.ledger, self.now)

    def step(self, after=0):
        """Run the loop until it has nothing to do. Return the names of the pods that it evicted."""
        self.now += after
        before = len(self.removed)
        for _ in range(10):
            decision = self.decision = self.decide()
            is_idle = decision.ledger == self.ledger and not (
                decision.taints or decision.evict or decision.force or decision.detach
            )
            self.ledger = Ledger.model_validate_json(decision.ledger.model_dump_json())
            if is_idle:
                return sorted(self.removed[before:])
            self.nodes = dict(with_taints(self.cluster, decision.taints).nodes)
            self.messages = list(decision.ledger.public_faults)
            for pod in decision.detach:
                self.change(pod.name, pod_group="")
            moves = {move.uid: move for move in decision.ledger.moves}
            done = [mark_issued(moves[uid], self.now) for uid in decision.evict]
            for move in done + [mark_forced(moves[uid]) for uid in decision.force]:
                self.ledger = with_moves(self.ledger, [move])
                if move in done:
                    self.removed.append(move.pod)
                if move.forced:
                    del self.pods[move.pod]
                else:
                    self.change(move.pod, terminating=True)
        raise AssertionError("the loop never becomes idle")

    def replace(self, old, new, node="n2", chips=(0,), **options):
        self.pods.pop(old, None)
        return self.pod(new, node, chips, **options)

    def move(self, pod="a"):
        return [move for move in self.ledger.moves if move.pod == pod][-1]

    def verdict(self, after=0):
        """Step, and return the first eviction's mode, an open move's state, "report" or "ignore"."""
        if evicted := self.step(after):
            return self.move(evicted[0]).mode
        is_skipped = any(skipped.until is None for skipped in self.ledger.skipped_evictions)
        return next((move.state for move in self.ledger.open_moves), "report" if is_skipped else "ignore")

    @property
    def isolations(self):
        return {isolation.location: method for isolation, method in self.decision.enforced.items()}

    @property
    def tainted(self):
        return {name for name, node in self.nodes.items() if node.taints}

    @property
    def rules(self):
        return [finding.rule for finding in self.decision.findings]

    def _unhealthy_chips(self, node):
        return [
            chip
            for chip, (level, _) in self.faults[node].items()
            if level not in ("SubHealthFault", "NotHandleFault")
        ]

    def _update_allocatable(self, node):
        return self.change(node, allocatable={CHIP: 8 - len(self._unhealthy_chips(node)), "pods": 110})

    def _report(self, node):
        records = [objects.fault_record(name_of(chip), *fault) for chip, fault in self.faults[node].items()]
        devices = {
            f"{CHIP}-Unhealthy": ",".join(map(name_of, self._unhealthy_chips(node))),
            f"{CHIP}-Fault": json.dumps(records),
        }
        return parse_device_info(objects.report_data(devices=devices, now=self.now))
