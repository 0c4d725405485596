"""Builds the Jobs that run a maintenance step or a burn-in test on one node."""

import copy
import hashlib
import math
import re
from typing import NamedTuple

from reconciler.api.node_job import NodeJob
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import is_chip_share, is_npu_resource
from reconciler.ascend.stacks import HAMI_SCHEDULER
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Json, dig
from reconciler.core.pod_spec import REQUIRED_TERMS
from reconciler.core.quantities import Amounts
from reconciler.core.wording import count
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import JobRun, NodeProgress
from reconciler.workloads.chip_requests import npus_of

_KEEP_SECONDS = 7 * 86400  # for the log. A Job outlives its timeout, and is never created after that.
_BURN_IN = "burn-in"


class FreeChips(NamedTuple):
    """The chips that a burn-in test can get now."""

    names: tuple[str, ...] = ()  # empty if only their number is known
    requests: Amounts = {}  # empty if the node offers no whole chips
    reason_to_wait: str = ""
    is_certain: bool = True  # the kubelet has no other free chip to choose


def job_name(progress: NodeProgress, step: str) -> str:
    """Return the name of the node's next Job. The same run always gets the same name, and no other does."""
    identity = f"{progress.procedure} {progress.node} {progress.started_at} {progress.runs}"
    readable = re.sub("[^a-z0-9]+", "-", f"{(step or _BURN_IN)[:20]}-{progress.node}")[:52].strip("-")
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"


def build_job(node: Node, run: JobRun, settings: NodeJob) -> Json:
    """Return the manifest of the Job for `run`."""
    template = copy.deepcopy(settings.template)
    labels = {well_known.NODE_JOB_LABEL: run.step or _BURN_IN}
    metadata = template["metadata"] = template.get("metadata") or {}
    metadata["labels"] = (metadata.get("labels") or {}) | labels
    # The pod outlasts the taints of a reboot, as a deleted pod could run twice.
    template["spec"] |= {"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    if node.stack == "HAMi" and (run.chip_requests or any(map(npus_of, template["spec"]["containers"]))):
        # HAMi's plugin gives chips only to a pod that a scheduler has chosen them for.
        this_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        template["spec"]["affinity"] = {"nodeAffinity": {REQUIRED_TERMS: {"nodeSelectorTerms": [this_node]}}}
        template["spec"].setdefault("schedulerName", HAMI_SCHEDULER)
    else:
        template["spec"]["nodeName"] = node.name
    # The pod has the deadline, because a Job's deadline would delete the pod together with its log.
    template["spec"]["activeDeadlineSeconds"] = math.ceil(run.timeout)
    for resource in run.chip_requests:
        _request_chips(template, resource, run)
        if run.chips and node.stack == "MindCluster":
            _name_chips(template, resource, run, node)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": run.namespace, "name": run.name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": math.ceil(run.timeout) + _KEEP_SECONDS,
            "template": template,
        },
    }


def _request_chips(template: Json, resource: str, run: JobRun) -> None:
    """Give all the chips to the container that asks for chips, or else to the first container."""
    containers = template["spec"]["containers"]
    asking = []
    for container in containers:
        for field in ("limits", "requests"):
            amounts = dig(container, "resources", field) or {}
            for name in list(filter(is_npu_resource, amounts)):
                del amounts[name]
                asking.append(container)
            for name in list(filter(is_chip_share, amounts)):  # the test gets whole chips
                del amounts[name]
    container = (asking or containers)[0]
    resources = container["resources"] = container.get("resources") or {}
    for field in ("limits", "requests"):
        resources[field] = (resources.get(field) or {}) | {resource: str(run.chip_requests[resource])}


def _name_chips(template: Json, resource: str, run: JobRun, node: Node) -> None:
    """Add Volcano's annotations. A Device Plugin that works with Volcano refuses a pod without them."""
    names = DEVICE_PLUGIN.inventory_of(node).to_logical(run.chips)
    chosen = {resource: ",".join(names), vendor.PREDICATE_TIME: str(int(run.started_at * 1e9))}
    if run.is_whole_node:  # as Volcano does; without it, the plugin does not report the chips as used
        chosen[vendor.REAL_DEVICES] = ",".join(run.chips)
    template["metadata"]["annotations"] = (template["metadata"].get("annotations") or {}) | chosen


def free_chips(cluster: Cluster, health: NodeHealth, ledger: Ledger, progress: NodeProgress) -> FreeChips:
    """Return the healthy chips that no pod uses.

    The test asks for all of them. A pod cannot name a chip to the kubelet, so only then is it known to get
    the released ones.
    """
    node = cluster.nodes[progress.node]
    if len(node.whole_chips) != 1 or node.whole_chip_count != len(cluster.chips_on(node.name)):
        return FreeChips()
    pods = [pod for pod in cluster.pods_on(node.name) if pod.uses_npus]
    if user := next((pod for pod in pods if not pod.chips.isdisjoint(progress.released_chips)), None):
        return FreeChips(reason_to_wait=f"Pod {user.namespace}/{user.name} still uses the released chip")
    resource, is_certain = next(iter(node.whole_chips)), True
    if unknown := next((pod for pod in pods if not pod.chips), None):
        if health.state == "monitored":
            return FreeChips(
                reason_to_wait=f"the chips of Pod {unknown.namespace}/{unknown.name} are unknown"
            )
        names: tuple[str, ...] = ()
        number = node.allocatable.get(resource, 0) - sum(pod.requests.get(resource, 0) for pod in pods)
    else:
        unusable = {chip for pod in pods for chip in pod.chips} | health.withheld_chips
        avoided = ledger.isolated_chips.get(node.name, set())
        avoided |= {fault.chip for fault in health.faults if fault.is_fatal}
        is_certain = avoided <= unusable
        unusable |= avoided
        names = tuple(chip for chip in cluster.chips_on(node.name) if chip not in unusable)
        number = len(names)
    if number <= 0:
        return FreeChips(reason_to_wait="no healthy chip is free")
    return FreeChips(names, {resource: number}, is_certain=is_certain)


def describe_tested_chips(cluster: Cluster, node: str, run: JobRun) -> str:
    """Say which of the node's chips a burn-in Job could test."""
    if not run.chips:
        number = sum(run.chip_requests.values())
        requested = count(number, "chip") if number else "what its template requests"
        return f"it got {requested}, and the reconciler cannot tell which chips those are"
    if not run.are_chips_certain:
        return f"it asked for {', '.join(run.chips)}, but without Volcano the kubelet can choose a held chip"
    untested = [chip for chip in cluster.chips_on(node) if chip not in run.chips]
    if not untested:
        return f"it got all {count(len(run.chips), 'chip')} of the node"
    return f"it got {', '.join(run.chips)}, and not {', '.join(untested)} (in use or out of service)"
