"""The health of each kind of object, from its status."""

import pytest

from reconciler.workloads.object_health import health_of
from tests.support.objects import CHIP, acjob, batch_job, crd, manifest, pod_template, replicated, vcjob

WEB = replicated("Deployment", "w", {"generation": 2})
ROLLED = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
LATE = {"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}], "availableReplicas": 1}
DAEMON = manifest("apps/v1", "DaemonSet", "d", {"generation": 1}, spec={})
SCHEDULED = {
    "observedGeneration": 1,
    "desiredNumberScheduled": 3,
    "currentNumberScheduled": 3,
    "numberAvailable": 3,
}
QUEUE = manifest("scheduling.volcano.sh/v1beta1", "Queue", "q")


SET = replicated("StatefulSet", "s", {"generation": 2})
READY = ROLLED | {"readyReplicas": 2}
POD, CLAIM, SERVICE = (
    manifest("v1", kind, "a", spec={"type": "LoadBalancer"})
    for kind in ("Pod", "PersistentVolumeClaim", "Service")
)
CUSTOM_WITH_CHIPS = manifest(
    "example.com/v1", "Herd", "a", spec={"headGroupSpec": {"template": pod_template()}}
)
CUSTOM = manifest("example.com/v1", "Mouse", "a", {"generation": 2})


def given(body, **spec):
    return body | {"spec": body["spec"] | spec}


def false_condition(name):
    return {"conditions": [{"type": name, "status": "False"}]}


def phase(name, **counts):
    return {"state": {"phase": name}, **counts}


def condition(name, **active):
    return {
        "conditions": [{"type": name, "status": "True"}],
        "replicaStatuses": {role: {"active": n} for role, n in active.items()},
    }


@pytest.mark.parametrize(
    ("body", "status", "state"),
    [
        pytest.param(WEB, ROLLED, "healthy", id="Deployment rolled out"),
        pytest.param(WEB, ROLLED | {"observedGeneration": 1}, "progressing", id="Deployment not observed"),
        pytest.param(WEB, ROLLED | {"replicas": 3}, "progressing", id="Deployment with an old pod"),
        pytest.param(WEB, ROLLED | LATE, "failed", id="Deployment past its deadline"),
        pytest.param(
            WEB,
            ROLLED | LATE | {"observedGeneration": 1},
            "progressing",
            id="Deployment with an old deadline",
        ),
        pytest.param(DAEMON, SCHEDULED | {"updatedNumberScheduled": 3}, "healthy", id="DaemonSet rolled out"),
        pytest.param(
            DAEMON, SCHEDULED | {"updatedNumberScheduled": 2}, "progressing", id="DaemonSet updating"
        ),
        pytest.param(DAEMON, {}, "progressing", id="DaemonSet without status"),
        pytest.param(vcjob("v"), {}, "progressing", id="vcjob without status"),
        pytest.param(vcjob("v"), phase("Running", running=1), "progressing", id="vcjob partly running"),
        pytest.param(vcjob("v"), phase("Running", running=2), "healthy", id="vcjob running"),
        pytest.param(vcjob("v"), phase("Restarting", running=2), "progressing", id="vcjob restarting"),
        pytest.param(vcjob("v"), phase("Completed"), "healthy", id="vcjob completed"),
        pytest.param(vcjob("v"), phase("Failed"), "failed", id="vcjob failed"),
        pytest.param(vcjob("v"), phase("Aborted"), "failed", id="vcjob aborted"),
        pytest.param(vcjob("v"), phase("Terminated"), "failed", id="vcjob terminated"),
        pytest.param(acjob("a"), {}, "progressing", id="acjob without status"),
        pytest.param(acjob("a"), condition("Running", Master=1), "progressing", id="acjob partly running"),
        pytest.param(acjob("a"), condition("Running", Master=1, Worker=1), "healthy", id="acjob running"),
        pytest.param(acjob("a"), condition("Failed", Master=1, Worker=1), "failed", id="acjob failed"),
        pytest.param(acjob("a"), condition("Succeeded"), "healthy", id="acjob succeeded"),
        pytest.param(given(WEB, paused=True), ROLLED, "suspended", id="Deployment paused"),
        pytest.param(SET, READY, "healthy", id="StatefulSet ready"),
        pytest.param(SET, READY | {"updatedReplicas": 1}, "progressing", id="StatefulSet updating"),
        pytest.param(
            given(SET, updateStrategy={"rollingUpdate": {"partition": 1}}),
            READY | {"updatedReplicas": 1},
            "healthy",
            id="StatefulSet with a partition",
        ),
        pytest.param(
            given(SET, updateStrategy={"type": "OnDelete"}),
            READY | {"updatedReplicas": 0},
            "healthy",
            id="StatefulSet with OnDelete",
        ),
        pytest.param(
            replicated("ReplicaSet", "r"),
            ROLLED | {"fullyLabeledReplicas": 2},
            "healthy",
            id="ReplicaSet ready",
        ),
        pytest.param(
            replicated("ReplicaSet", "r"),
            ROLLED | {"fullyLabeledReplicas": 2} | condition("ReplicaFailure"),
            "progressing",
            id="ReplicaSet with ReplicaFailure",
        ),
        pytest.param(
            batch_job("j", template=pod_template(0)),
            {"active": 2, "ready": 2},
            "progressing",
            id="Job without chips running",
        ),
        pytest.param(batch_job("j"), {"active": 2, "ready": 2}, "healthy", id="Job with chips running"),
        pytest.param(batch_job("j"), condition("Complete"), "healthy", id="Job complete"),
        pytest.param(batch_job("j"), condition("Failed"), "failed", id="Job failed"),
        pytest.param(batch_job("j", suspend=True), {}, "suspended", id="Job suspended"),
        pytest.param(POD, {"phase": "Running"}, "progressing", id="Pod not Ready"),
        pytest.param(POD, {"phase": "Running"} | condition("Ready"), "healthy", id="Pod Ready"),
        pytest.param(POD, {"phase": "Succeeded"}, "healthy", id="Pod succeeded"),
        pytest.param(POD, {"phase": "Failed"}, "failed", id="Pod failed"),
        pytest.param(
            POD,
            {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]},
            "failed",
            id="Pod crash looping",
        ),
        pytest.param(CLAIM, {"phase": "Bound"}, "healthy", id="claim bound"),
        pytest.param(CLAIM, {"phase": "Pending"}, "progressing", id="claim pending"),
        pytest.param(CLAIM, {"phase": "Lost"}, "failed", id="claim lost"),
        pytest.param(SERVICE, {}, "progressing", id="LoadBalancer without address"),
        pytest.param(
            SERVICE,
            {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
            "healthy",
            id="LoadBalancer with address",
        ),
        pytest.param(given(SERVICE, type="ClusterIP"), {}, "healthy", id="ClusterIP Service"),
        pytest.param(crd("a"), {}, "progressing", id="CRD not established"),
        pytest.param(crd("a"), condition("Established"), "healthy", id="CRD established"),
        pytest.param(crd("a"), false_condition("NamesAccepted"), "failed", id="CRD with a name conflict"),
        pytest.param(CUSTOM, {}, "healthy", id="custom without status"),
        pytest.param(
            CUSTOM_WITH_CHIPS, {"state": "failed"}, "unknown", id="custom with chips and no condition"
        ),
        pytest.param(CUSTOM_WITH_CHIPS, condition("Ready"), "healthy", id="custom with chips Ready"),
        pytest.param(
            CUSTOM_WITH_CHIPS, false_condition("Ready"), "progressing", id="custom with chips not Ready"
        ),
        pytest.param(
            manifest("v1", "ResourceQuota", "a", spec={"hard": {CHIP: 8}}),
            {},
            "healthy",
            id="ResourceQuota for chips",
        ),
        pytest.param(CUSTOM, false_condition("Ready"), "progressing", id="custom not Ready"),
        pytest.param(
            CUSTOM, condition("Ready") | {"observedGeneration": 1}, "progressing", id="custom not observed"
        ),
        pytest.param(CUSTOM, condition("Reconciling"), "progressing", id="custom reconciling"),
        pytest.param(CUSTOM, condition("Stalled"), "failed", id="custom stalled"),
        pytest.param(
            manifest("v1", "Service", "a", {"deletionTimestamp": "2026-01-01T00:00:00Z"}),
            {},
            "progressing",
            id="being deleted",
        ),
        pytest.param(QUEUE, {}, "progressing", id="Queue without status"),
        pytest.param(QUEUE, {"state": "Open"}, "healthy", id="Queue open"),
        pytest.param(QUEUE, {"state": "Closed"}, "failed", id="Queue closed"),
    ],
)
def test_health(body, status, state):
    assert health_of(body | {"status": status}).state == state
