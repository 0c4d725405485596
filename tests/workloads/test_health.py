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
    "ray.io/v1", "RayCluster", "a", spec={"headGroupSpec": {"template": pod_template()}}
)
CUSTOM = manifest("example.com/v1", "Mouse", "a", {"generation": 2})


def given(body, **spec):
    return body | {"spec": body["spec"] | spec}


def denied(name):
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
        (WEB, ROLLED, "healthy"),
        (WEB, ROLLED | {"observedGeneration": 1}, "progressing"),
        (WEB, ROLLED | {"replicas": 3}, "progressing"),
        (WEB, ROLLED | LATE, "failed"),
        (WEB, ROLLED | LATE | {"observedGeneration": 1}, "progressing"),
        (DAEMON, SCHEDULED | {"updatedNumberScheduled": 3}, "healthy"),
        (DAEMON, SCHEDULED | {"updatedNumberScheduled": 2}, "progressing"),
        (DAEMON, {}, "progressing"),
        (vcjob("v"), {}, "progressing"),
        (vcjob("v"), phase("Running", running=1), "progressing"),
        (vcjob("v"), phase("Running", running=2), "healthy"),
        (vcjob("v"), phase("Restarting", running=2), "progressing"),
        (vcjob("v"), phase("Completed"), "healthy"),
        *((vcjob("v"), phase(end), "failed") for end in ("Failed", "Aborted", "Terminated")),
        (acjob("a"), {}, "progressing"),
        (acjob("a"), condition("Running", Master=1), "progressing"),
        (acjob("a"), condition("Running", Master=1, Worker=1), "healthy"),
        (acjob("a"), condition("Failed", Master=1, Worker=1), "failed"),
        (acjob("a"), condition("Succeeded"), "healthy"),
        (given(WEB, paused=True), ROLLED, "suspended"),
        (SET, READY, "healthy"),
        (SET, READY | {"updatedReplicas": 1}, "progressing"),
        (
            given(SET, updateStrategy={"rollingUpdate": {"partition": 1}}),
            READY | {"updatedReplicas": 1},
            "healthy",
        ),
        (given(SET, updateStrategy={"type": "OnDelete"}), READY | {"updatedReplicas": 0}, "healthy"),
        (replicated("ReplicaSet", "r"), ROLLED | {"fullyLabeledReplicas": 2}, "healthy"),
        (
            replicated("ReplicaSet", "r"),
            ROLLED | {"fullyLabeledReplicas": 2} | condition("ReplicaFailure"),
            "progressing",
        ),
        (batch_job("j", template=pod_template(0)), {"active": 2, "ready": 2}, "progressing"),
        (batch_job("j"), {"active": 2, "ready": 2}, "healthy"),
        (batch_job("j"), condition("Complete"), "healthy"),
        (batch_job("j"), condition("Failed"), "failed"),
        (batch_job("j", suspend=True), {}, "suspended"),
        (POD, {"phase": "Running"}, "progressing"),
        (POD, {"phase": "Running"} | condition("Ready"), "healthy"),
        (POD, {"phase": "Succeeded"}, "healthy"),
        (POD, {"phase": "Failed"}, "failed"),
        (POD, {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}, "failed"),
        *(
            (CLAIM, {"phase": name}, state)
            for name, state in [("Bound", "healthy"), ("Pending", "progressing"), ("Lost", "failed")]
        ),
        (SERVICE, {}, "progressing"),
        (SERVICE, {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}, "healthy"),
        (given(SERVICE, type="ClusterIP"), {}, "healthy"),
        (crd("a"), {}, "progressing"),
        (crd("a"), condition("Established"), "healthy"),
        (crd("a"), denied("NamesAccepted"), "failed"),
        (CUSTOM, {}, "healthy"),
        (CUSTOM_WITH_CHIPS, {"state": "failed"}, "unknown"),
        (CUSTOM_WITH_CHIPS, condition("Ready"), "healthy"),
        (CUSTOM_WITH_CHIPS, denied("Ready"), "progressing"),
        (manifest("v1", "ResourceQuota", "a", spec={"hard": {CHIP: 8}}), {}, "healthy"),
        (CUSTOM, denied("Ready"), "progressing"),
        (CUSTOM, condition("Ready") | {"observedGeneration": 1}, "progressing"),
        (CUSTOM, condition("Reconciling"), "progressing"),
        (CUSTOM, condition("Stalled"), "failed"),
        (manifest("v1", "Service", "a", {"deletionTimestamp": "2026-01-01T00:00:00Z"}), {}, "progressing"),
        (QUEUE, {}, "progressing"),
        (QUEUE, {"state": "Open"}, "healthy"),
        (QUEUE, {"state": "Closed"}, "failed"),
    ],
)
def test_health(body, status, state):
    assert health_of(body | {"status": status}).state == state
