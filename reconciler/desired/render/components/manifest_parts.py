"""Builds the parts that the built-in component manifests have in common."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.core.objects import Json

_RBAC = "rbac.authorization.k8s.io"
# A node that we have tainted still needs its device plugin and NodeD.
OUR_TOLERATIONS = [
    {"key": taint, "operator": "Exists", "effect": "NoSchedule"}
    for taint in (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT)
]


class HostMount(NamedTuple):
    """A host path that is mounted in the container, by default at the same path."""

    name: str
    path: str
    type: str = ""
    read_only: bool = False
    mount_path: str = ""

    @property
    def volume(self) -> Json:
        return {
            "name": self.name,
            "hostPath": {"path": self.path} | ({"type": self.type} if self.type else {}),
        }

    @property
    def volume_mount(self) -> Json:
        mount = {"name": self.name, "mountPath": self.mount_path or self.path}
        return mount | ({"readOnly": True} if self.read_only else {})


LOCAL_TIME = HostMount("localtime", "/etc/localtime", read_only=True)
DRIVER = HostMount("hiai-driver", "/usr/local/Ascend/driver", read_only=True)


def rbac_objects(
    namespace: str, account: str, role: str, binding: str, grants: Mapping[str, str]
) -> list[Json]:
    """Return a ServiceAccount, a ClusterRole and a ClusterRoleBinding that gives the role to the account.

    `grants` lists the role's permissions, for example `{"jobs.batch": "get list"}`.
    """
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


def build_container(
    name: str, image: str, script: str, cpu: str, memory: str, security: Json, env: Mapping[str, str]
) -> Json:
    """Return the spec of a container that runs the shell command `script`.

    `env` maps the name of each environment variable to a pod field, such as `spec.nodeName`.
    """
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


def build_workload(
    kind: str,
    namespace: str,
    name: str,
    labels: Json,
    container: Json,
    mounts: Sequence[HostMount],
    pod: Json,
) -> Json:
    """Return a Deployment or DaemonSet with one container. `pod` has the other fields of the pod spec."""
    pod = pod | {
        "containers": [container | {"volumeMounts": [mount.volume_mount for mount in mounts]}],
        "volumes": [mount.volume for mount in mounts],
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
