import pytest

from reconciler.plan.health import health_of
from tests.support.objects import acjob, manifest, replicated, vcjob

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
        (QUEUE, {}, "progressing"),
        (QUEUE, {"state": "Open"}, "healthy"),
        (QUEUE, {"state": "Closed"}, "failed"),
    ],
)
def test_health(body, status, state):
    assert health_of(body | {"status": status}).state == state
