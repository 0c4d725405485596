"""Which objects a pod or a workload names, and when a terminating object counts as stuck."""

import pytest

from reconciler.core.objects import Key
from reconciler.targets.kubernetes.diff import finalizers, references
from tests.support.objects import acjob, batch_job, deployment, manifest, pod_template, vcjob

NAMED = {"name": "x"}
HERE = {"namespace": "here"}
MOUNTS = {"volumes": [{"name": "v", "configMap": NAMED}]}


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param(MOUNTS, "ConfigMap here/x", id="volume"),
        pytest.param(volume(secret={"secretName": "x"}), "Secret here/x", id="secret volume"),
        pytest.param(volume(projected={"sources": [{}, {"secret": NAMED}]}), "Secret here/x", id="projected"),
        pytest.param(volume(csi={"nodePublishSecretRef": NAMED}), "Secret here/x", id="CSI"),
        pytest.param(volume(rbd={"secretRef": NAMED}), "Secret here/x", id="RBD"),
        pytest.param(
            volume(persistentVolumeClaim={"claimName": "x"}), "PersistentVolumeClaim here/x", id="claim"
        ),
        pytest.param(
            {"initContainers": [{"envFrom": [{"configMapRef": NAMED}]}]}, "ConfigMap here/x", id="envFrom"
        ),
        pytest.param(
            {"ephemeralContainers": [{"env": [{"valueFrom": {"secretKeyRef": NAMED}}]}]},
            "Secret here/x",
            id="env",
        ),
        pytest.param({"imagePullSecrets": [NAMED]}, "Secret here/x", id="pull secret"),
        pytest.param({"serviceAccountName": "x"}, "ServiceAccount here/x", id="account"),
        pytest.param({"priorityClassName": "x"}, "PriorityClass x", id="priority"),
        pytest.param({"runtimeClassName": "x"}, "RuntimeClass x", id="runtime"),
        pytest.param({"resourceClaims": [{"resourceClaimName": "x"}]}, "ResourceClaim here/x", id="device"),
        pytest.param({"hostname": "x", "volumes": [NAMED]}, "", id="an equal string"),
        pytest.param({"volumes": "x", "imagePullSecrets": [None, {"name": 1}]}, "", id="wrong types"),
    ],
)
def test_what_a_pod_names(spec, expected):
    assert ", ".join(map(str, references.needs_of(manifest("v1", "Pod", "a", HERE, spec=spec)))) == expected


def job_with(condition):
    status = {"conditions": [{"type": condition, "status": "True"}]}
    return batch_job("a", HERE, template=pod_template(**MOUNTS)) | {"status": status}


@pytest.mark.parametrize(
    ("body", "is_user"),
    [
        pytest.param(deployment("a", HERE, **MOUNTS), True, id="scaled up"),
        pytest.param(deployment("a", HERE, replicas=0, **MOUNTS), False, id="scaled to zero"),
        pytest.param(deployment("a", HERE | {"deletionTimestamp": "now"}, **MOUNTS), False, id="terminating"),
        pytest.param(job_with("Suspended"), True, id="unfinished Job"),
        pytest.param(job_with("Complete"), False, id="complete Job"),
        pytest.param(vcjob("a", HERE, template=pod_template(**MOUNTS)), True, id="vcjob"),
        pytest.param(acjob("a", HERE, template=pod_template(**MOUNTS)), True, id="acjob"),
    ],
)
def test_a_workload_is_a_user_while_it_will_create_pods(body, is_user):
    assert (Key("", "ConfigMap", "here", "x") in references.needs_of(body)) is is_user


@pytest.mark.parametrize(
    ("remaining", "age", "is_stuck"),
    [
        pytest.param("kubernetes.io/pvc-protection", 5, False, id="routine"),
        pytest.param("kubernetes.io/pvc-protection", 90, True, id="routine but overdue"),
        pytest.param("example.com/clean-up", 5, True, id="of another program"),
    ],
)
def test_the_finalizers_of_its_contents_count_for_a_namespace(remaining, age, is_stuck):
    message = f"Some content in the namespace has finalizers remaining: {remaining} in 1 resource instances"
    status = {"conditions": [{"type": "NamespaceFinalizersRemaining", "message": message}]}
    metadata = {"deletionTimestamp": "1970-01-01T00:00:00Z"}
    live = manifest("v1", "Namespace", "a", metadata, spec={"finalizers": ["kubernetes"]}, status=status)
    assert finalizers.finalizers_of(live) == ("kubernetes", remaining)
    assert finalizers.is_stuck(live, age) is is_stuck
