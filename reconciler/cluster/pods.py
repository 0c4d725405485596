"""Defines `Pod`, the data that fault handling and the capacity checks need about a Kubernetes Pod."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from reconciler.ascend import hami
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_of, is_chip_share, is_npu_resource, is_static_vnpu
from reconciler.ascend.components import PLUGIN_POD
from reconciler.ascend.job_annotations import AnnotationsByRelease
from reconciler.ascend.stacks import HAMI_SCHEDULER, Stack, stack_of
from reconciler.ascend.topology import SOFT_SHARING
from reconciler.core import well_known
from reconciler.core.objects import (
    DEPLOYMENT,
    REPLICA_SET,
    Json,
    Key,
    annotations_of,
    condition,
    dig,
    is_terminating,
    labels_of,
)
from reconciler.core.pod_spec import (
    REQUIRED_TERMS,
    claims_of,
    host_port_requests,
    limits_of,
    other_constraints,
    requests_of,
    spread_constraints_of,
)
from reconciler.core.quantities import Amounts
from reconciler.workloads.health import number_at
from reconciler.workloads.live import placement_annotations
from reconciler.workloads.owner import Owner, controller_of
from reconciler.workloads.registry import KINDS_BY_NAME_LABEL, WORKLOAD_KINDS

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = -(2**31), 2**31 - 1
_STUCK_REASONS = (
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CrashLoopBackOff",
)
_QUEUE_ANNOTATIONS = ("volcano.sh/queue-name", "scheduling.volcano.sh/queue-name")


@dataclass(frozen=True)
class Pod:
    """A Kubernetes Pod, with only the fields that fault handling and the capacity checks need."""

    namespace: str
    name: str
    uid: str
    created: str
    owner: Owner | None
    node: str = ""
    devices: tuple[str, ...] = ()  # the chips or vNPUs that it uses
    assigned: tuple[str, ...] = ()  # the devices that Volcano chose; with a v2.0.2 plugin, the only record
    allocations: tuple[hami.Allocation, ...] = ()  # its chips by UUID; `on_devices` finds their names
    shares: tuple[hami.Share, ...] = ()  # for each container, if the pod requests only a part of a chip
    requests: Amounts = field(default_factory=dict)
    limits: Amounts = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    inherited_keys: frozenset[str] = frozenset()  # the labels that only its workload has; see `inheriting`
    pod_group: str = ""
    scheduler: str = ""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity: Json = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    constraints: tuple[str, ...] = ()  # the names of its constraints that the placement model does not check
    claims: tuple[str, ...] = ()
    spread_constraints: tuple[Json, ...] = ()
    has_priority_class: bool = False
    priority: int = 0
    preempts_below: int = 0  # it may preempt pods that have a lower priority than this
    placement_annotations: Mapping[str, str] = field(default_factory=dict)  # they select Volcano's topology
    # What Volcano reads of those and of its workload's, by release. It is set only for placement.
    job_annotations: AnnotationsByRelease | None = None
    queue: str = ""  # its Volcano queue, if it names one
    termination_period: float = 30
    retries: int = 0  # the retries that its job had used when the pod was created; for a vcjob, its version
    ready: bool = False
    terminating: bool = False
    is_pending: bool = False  # its phase; it may have a node already
    stuck_reason: str = ""  # why a container cannot start or keeps failing, such as ImagePullBackOff
    is_unschedulable: bool = False  # its scheduler has found no node for it
    detached_from: Owner | None = None  # its ReplicaSet, while its Deployment owns it during a move

    @classmethod
    def of(cls, body: Json) -> Self:
        """Create a `Pod` from the standard Kubernetes fields of a Pod object.

        `parse_pod` later adds the pod's chips.
        """
        metadata, spec, annotations = body["metadata"], body["spec"], annotations_of(body)
        owner = controller_of(body)
        kind = WORKLOAD_KINDS.get(owner.key.group_kind) if owner else None
        retries = kind.retries_before(body) if kind else ""
        requests = requests_of(spec)
        shared = next((name.rpartition("-")[0] for name in requests if is_chip_share(name)), None)
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created=metadata["creationTimestamp"],
            owner=owner,
            node=spec.get("nodeName", ""),
            requests=requests | host_port_requests(spec),
            shares=hami.requested_shares(body, shared) if shared else (),
            limits=limits_of(spec),
            labels=labels_of(body),
            pod_group=annotations.get(vendor.POD_GROUP, ""),
            scheduler=spec.get("schedulerName", ""),
            node_selector=spec.get("nodeSelector") or {},
            affinity=spec.get("affinity") or {},
            tolerations=tuple(spec.get("tolerations") or ()),
            constraints=(*other_constraints(spec), *hami.placement_constraints(body)),
            claims=claims_of(spec),
            has_priority_class=bool(spec.get("priorityClassName")),
            priority=number_at(spec, "priority"),
            preempts_below=_preempts_below(spec),
            spread_constraints=spread_constraints_of(spec),
            placement_annotations=placement_annotations(body),
            queue=next(filter(None, map(annotations.get, _QUEUE_ANNOTATIONS)), ""),
            termination_period=spec.get("terminationGracePeriodSeconds", 30),
            retries=int(retries) if retries.isdecimal() and len(retries) < 10 else 0,
            ready=condition(body, "Ready").get("status") == "True",
            terminating=is_terminating(body),
            is_pending=dig(body, "status", "phase") == "Pending",
            stuck_reason=_stuck_reason(body),
            is_unschedulable=not spec.get("nodeName")
            and condition(body, "PodScheduled").get("status") == "False",
            detached_from=_detached_from(annotations, owner),
        )

    def inheriting(self, labels: Mapping[str, str]) -> Self:
        """Return a copy of the pod that also has its workload's labels, which Volcano reads as the pod's."""
        inherited = labels.keys() - self.labels.keys()
        return replace(self, labels={**labels, **self.labels}, inherited_keys=self.inherited_keys | inherited)

    def on_devices(self, devices: Mapping[str, hami.Device]) -> Self:
        """Return a copy of the pod that names the chips of its allocations. `devices` are its node's."""
        uuids = {allocation.uuid for allocation in self.allocations}
        chips = tuple(chip for chip, device in devices.items() if device.uuid in uuids)
        if chips not in self._copies:  # each snapshot asks again
            is_rounded = all(share.is_rounded for share in self.shares)
            shares = {hami.Share(memory, cores, is_rounded) for _, memory, cores in self.allocations}
            is_whole = chips and is_rounded and min(shares).memory >= devices[chips[0]].memory
            self._copies[chips] = replace(
                self, devices=chips, shares=() if is_whole else tuple(sorted(shares))
            )
        return self._copies[chips]

    @cached_property
    def _copies(self) -> dict[tuple[str, ...], Self]:
        return {}

    @cached_property
    def own_labels(self) -> Mapping[str, str]:
        """The labels that a selector sees."""
        if not self.inherited_keys:
            return self.labels
        return {key: value for key, value in self.labels.items() if key not in self.inherited_keys}

    @cached_property
    def affinity_terms(self) -> tuple[Json, ...]:
        """The terms of the pod's required pod affinity."""
        return tuple(dig(self.affinity, "podAffinity", REQUIRED_TERMS) or ())

    @cached_property
    def anti_affinity_terms(self) -> tuple[Json, ...]:
        """The terms of the pod's required anti-affinity."""
        return tuple(dig(self.affinity, "podAntiAffinity", REQUIRED_TERMS) or ())

    @property
    def selector_terms(self) -> tuple[Json, ...]:
        """All the required terms and constraints that select pods. Each has a `topologyKey`."""
        if not self.affinity:
            return self.spread_constraints
        return (*self.affinity_terms, *self.anti_affinity_terms, *self.spread_constraints)

    @cached_property
    def labelled_workloads(self) -> tuple[Key, ...]:
        """The keys of the workloads that the pod's labels name, outermost first.

        Some workloads, such as a LeaderWorkerSet, do not own their pods directly. A label on each pod names
        the workload instead.
        """
        return tuple(
            Key(*kind.group_kind, self.namespace, self.labels[label])
            for label, kind in KINDS_BY_NAME_LABEL.items()
            if self.labels.get(label)
        )

    @property
    def is_sample(self) -> bool:
        """Whether a plan has made the pod from a template, so that it lacks what its controller would add."""
        return not self.created

    @cached_property
    def chips(self) -> frozenset[str]:
        """The names of the physical chips that the pod uses, either whole or through a vNPU."""
        if self.allocations:  # HAMi's names have no fixed form
            return frozenset(self.devices)
        return frozenset(filter(None, map(chip_of, self.devices)))

    @cached_property
    def npu_resources(self) -> list[str]:
        """The names of the NPU resources that the pod requests, such as `huawei.com/Ascend910`."""
        return sorted(filter(is_npu_resource, self.requests))

    @cached_property
    def stack(self) -> Stack:
        """The stack whose chips the pod requests, as far as the pod itself shows that."""
        if self.allocations or self.shares or self.scheduler == HAMI_SCHEDULER:
            return "HAMi"
        return next(map(stack_of, self.npu_resources), "MindCluster")

    @property
    def ignores_clusterd(self) -> bool:
        """Whether the pod can get one of MindCluster's chips from a scheduler that does not read ClusterD."""
        return self.scheduler != vendor.VOLCANO and self.uses_npus and self.stack == "MindCluster"

    @property
    def is_device_plugin(self) -> bool:
        return PLUGIN_POD.items() <= self.labels.items()

    @property
    def uses_npus(self) -> bool:
        return bool(self.devices or self.npu_resources)

    @property
    def uses_soft_sharing(self) -> bool:
        """Whether the pod's request is a percentage of one chip, under MindCluster's soft sharing."""
        return self.placement_annotations.get(vendor.SCHEDULE_POLICY) == SOFT_SHARING

    @property
    def uses_static_vnpu(self) -> bool:
        return any(map(is_static_vnpu, self.npu_resources))


def _detached_from(annotations: Mapping[str, str], owner: Owner | None) -> Owner | None:
    """Return the ReplicaSet that our annotation names. This holds only while a Deployment owns the pod."""
    name, _, uid = annotations.get(well_known.DETACHED_FROM, "").partition("/")
    if not (name and uid and owner and owner.key.group_kind == DEPLOYMENT):
        return None
    return Owner(Key(*REPLICA_SET, owner.key.namespace, name), uid, owner.api_version)


def _stuck_reason(body: Json) -> str:
    for statuses in ("initContainerStatuses", "containerStatuses"):
        for container in dig(body, "status", statuses) or ():
            if (reason := dig(container, "state", "waiting", "reason")) in _STUCK_REASONS:
                return str(reason)
    return ""


def _preempts_below(spec: Json) -> int:
    if spec.get("preemptionPolicy") == "Never":
        return _LOWEST_PRIORITY
    # In a pod template, admission has not yet turned the class into a number.
    return number_at(spec, "priority", default=_HIGHEST_PRIORITY if spec.get("priorityClassName") else 0)
