"""A pod as fault handling sees it: only the fields that a decision reads."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_of, is_npu_resource, is_static_vnpu, split_names
from reconciler.ascend.report_format import MALFORMED
from reconciler.core.objects import (
    Json,
    annotations_of,
    condition,
    dig,
    is_terminating,
    labels_of,
)
from reconciler.core.pod_spec import claims_of, other_constraints, requests_of
from reconciler.core.quantities import Amounts
from reconciler.workloads.owner import Owner, controller_of

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created: str
    owner: Owner | None
    node: str = ""
    devices: tuple[str, ...] = ()
    assigned: tuple[str, ...] = ()  # by Volcano; all that a v2.0.2 plugin's pods show
    requests: Amounts = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    pod_group: str = ""
    scheduler: str = ""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity: Json = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    constraints: tuple[str, ...] = ()  # the names of any others
    claims: tuple[str, ...] = ()
    prioritised: bool = False
    placement: Mapping[str, str] = field(
        default_factory=dict
    )  # the annotations that Volcano picks its rule by
    termination_period: float = 30
    retries: int = 0  # what its job had spent when it was made; of a vcjob, its version
    ready: bool = False
    terminating: bool = False

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """None for a pod that has finished."""
        metadata, spec, annotations = body["metadata"], body["spec"], annotations_of(body)
        if dig(body, "status", "phase") in ("Succeeded", "Failed"):
            return None
        requests = requests_of(spec)
        resources = [name for name in requests if is_npu_resource(name)]
        retries = annotations.get(_INDEX_FAILURES) or annotations.get(vendor.VCJOB_VERSION)
        retries = retries or labels_of(body).get(vendor.ACJOB_VERSION, "")
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created=metadata["creationTimestamp"],
            owner=controller_of(body),
            node=spec.get("nodeName", ""),
            devices=split_names(annotations.get(vendor.REAL_DEVICES, ""))
            or _static_chips(resources, annotations),
            assigned=split_names(",".join(annotations.get(name, "") for name in resources)),
            requests=requests,
            labels=labels_of(body),
            pod_group=annotations.get(vendor.POD_GROUP, ""),
            scheduler=spec.get("schedulerName", ""),
            node_selector=spec.get("nodeSelector") or {},
            affinity=spec.get("affinity") or {},
            tolerations=tuple(spec.get("tolerations") or ()),
            constraints=other_constraints(spec),
            claims=claims_of(spec),
            prioritised=bool(spec.get("priorityClassName")),
            placement={
                key: annotations[key]
                for key in (vendor.SCHEDULE_POLICY, vendor.SP_BLOCK)
                if key in annotations
            },
            termination_period=spec.get("terminationGracePeriodSeconds", 30),
            retries=int(retries) if retries.isdecimal() and len(retries) < 10 else 0,
            ready=condition(body, "Ready").get("status") == "True",
            terminating=is_terminating(body),
        )

    @cached_property
    def chips(self) -> frozenset[str]:
        return frozenset(filter(None, map(chip_of, self.devices)))

    @cached_property
    def npu_resources(self) -> list[str]:
        return sorted(filter(is_npu_resource, self.requests))

    @property
    def uses_npus(self) -> bool:
        return bool(self.devices or self.npu_resources)

    @property
    def static_vnpu(self) -> bool:
        return any(map(is_static_vnpu, self.npu_resources))


def _static_chips(resources: list[str], annotations: Mapping[str, str]) -> tuple[str, ...]:
    """A static vNPU shows its chip only on a 910, and only in the pod's network configuration."""
    if not any(map(is_static_vnpu, resources)):
        return ()
    try:
        devices = json.loads(annotations[vendor.CONFIGURATION])["devices"]
        return tuple(f"Ascend910-{int(device['device_id'])}" for device in devices)
    except MALFORMED:
        return ()
