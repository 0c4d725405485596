"""The pieces that our bases are made of."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.core.objects import Json

_RBAC = "rbac.authorization.k8s.io"
# A node that we have closed still needs its plugin and NodeD.
OUR_TOLERATIONS = [
    {"key": taint, "operator": "Exists", "effect": "NoSchedule"}
    for taint in (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT)
]


class Mount(NamedTuple):
    """A host path, mounted at the same place."""

    name: str
    path: str
    type: str = ""
    read_only: bool = False

    @property
    def volume(self) -> Json:
        return {
            "name": self.name,
            "hostPath": {"path": self.path} | ({"type": self.type} if self.type else {}),
        }

    @property
    def mount(self) -> Json:
        return {"name": self.name, "mountPath": self.path} | ({"readOnly": True} if self.read_only else {})


LOCAL_TIME = Mount("localtime", "/etc/localtime", read_only=True)
DRIVER = Mount("hiai-driver", "/usr/local/Ascend/driver", read_only=True)


def access(namespace: str, account: str, role: str, binding: str, grants: Mapping[str, str]) -> list[Json]:
    """`grants` has verbs by `resource.group`, as kubectl names a resource."""
    rules = [
        {
            "apiGroups": [target.partition(".")[2]],
            "resources": [target.partition(".")[0]],
            "verbs": verbs.split(),
        }
        for target, verbs in grants.items()
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}},
        {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": binding},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        },
    ]


def container(
    name: str, image: str, script: str, cpu: str, memory: str, security: Json, env: Mapping[str, str]
) -> Json:
    """`env` has the pod's fields, by variable."""
    variables = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}} for name, field in env.items()
    ]
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/bin/bash", "-c", "--"],
        "args": [script],
        **({"env": variables} if variables else {}),
        "resources": {bound: {"cpu": cpu, "memory": memory} for bound in ("requests", "limits")},
        "securityContext": {"readOnlyRootFilesystem": True, **security},
    }


def workload(
    kind: str, namespace: str, name: str, labels: Json, main: Json, mounts: Sequence[Mount], pod: Json
) -> Json:
    pod = pod | {
        "containers": [main | {"volumeMounts": [each.mount for each in mounts]}],
        "volumes": [each.volume for each in mounts],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            **({"replicas": 1} if kind == "Deployment" else {}),
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
