"""The objects that run the loop in a cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, group_of
from reconciler.core.resources import Resource
from reconciler.workloads.registry import WATCHED_KINDS

APP = "npu-reconciler"

_RBAC = "rbac.authorization.k8s.io"
_USER, _PORT = 65532, 8080
_SECRETS_AT = "/run/secrets/npu-reconciler"
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_READ, _SYNC = "get list watch", "get list watch create patch delete"
_DRY_RUN = "-dry-run"
_LONGEST_NAME = 63 - len(f"{APP}-{_DRY_RUN}")


def _rule(group: str, resources: str, verbs: str) -> Json:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def _rule_for(resource: Resource, verbs: str) -> Json:
    return _rule(group_of(resource.api_version), resource.plural, verbs)


def _cluster_rules() -> list[Json]:
    """Return the cluster-wide permissions that the loop needs, other than those for syncing."""
    # A Role can name only a namespace that exists, and a health source's may be created by the first sync.
    reports = dict.fromkeys(watch.resource for source in HEALTH_SOURCES for watch in source.watches)
    return [
        _rule("", "nodes", f"{_READ} patch"),
        _rule("", "pods", f"{_READ} delete"),
        _rule("", "pods/eviction events", "create"),
        _rule("", "persistentvolumeclaims persistentvolumes resourcequotas", "list watch"),
        _rule("policy", "poddisruptionbudgets", _READ),
        _rule("autoscaling", "horizontalpodautoscalers", _READ),
        _rule("storage.k8s.io", "storageclasses", "get"),
        _rule("scheduling.volcano.sh", "podgroups", _READ),
        _rule("scheduling.volcano.sh", "queues", "list watch"),
        *(_rule_for(resource, "list watch") for resource in reports),
        *(_rule_for(kind.resource, _READ) for kind in WATCHED_KINDS.values()),
    ]


def _namespace_rules() -> dict[str, list[Json]]:
    """Return the permissions that the loop needs in single namespaces, by namespace."""
    rules = {
        well_known.STATE_NAMESPACE: [
            _rule("", "configmaps", f"{_SYNC} update"),
            _rule("", "secrets", "get create"),
            _rule("coordination.k8s.io", "leases", f"{_READ} create update patch"),
        ]
    }
    for source in HEALTH_SOURCES:
        for watch in source.watches:
            if watch.write_verbs:
                rules.setdefault(watch.namespace, []).append(
                    _rule_for(watch.resource, " ".join(watch.write_verbs))
                )
    return rules


@dataclass(frozen=True)
class Installation:
    app: str
    url: str | None
    arguments: Sequence[str]  # of `run`
    image: str
    resources: Sequence[str]  # that it may sync; none for all


def app_of(name: str | None, *, dry_run: bool) -> str:
    """Each name has a loop, an account and a Secret of its own, and so has its dry run."""
    if name and not (re.fullmatch(_LABEL, name) and len(name) <= _LONGEST_NAME):
        raise Failure("usage", f"--name must be up to {_LONGEST_NAME} lower-case letters, digits and hyphens")
    return (f"{APP}-{name}" if name and name != "default" else APP) + _DRY_RUN * dry_run


def manifests(installation: Installation) -> list[Json]:
    app, namespace = installation.app, well_known.STATE_NAMESPACE
    labels = {"app.kubernetes.io/name": APP, "app.kubernetes.io/instance": app}

    def body(api_version: str, kind: str, where: str = namespace, **fields: object) -> Json:
        metadata = {"name": app, **({"namespace": where} if where else {}), "labels": labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def granted(kind: str, where: str, rules: list[Json]) -> list[Json]:
        subject = {"kind": "ServiceAccount", "name": app, "namespace": namespace}
        role = {"apiGroup": _RBAC, "kind": kind, "name": app}
        return [
            body(f"{_RBAC}/v1", kind, where, rules=rules),
            body(f"{_RBAC}/v1", f"{kind}Binding", where, roleRef=role, subjects=[subject]),
        ]

    guard = {"pod-security.kubernetes.io/enforce": "restricted"}
    selector = {"matchLabels": labels}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": guard}},
        body("v1", "ServiceAccount"),
        *granted("ClusterRole", "", [*_cluster_rules(), *_sync_rules(installation.resources)]),
        *(each for where, rules in _namespace_rules().items() for each in granted("Role", where, rules)),
        body(
            "apps/v1",
            "Deployment",
            spec={
                "replicas": 2,
                "selector": selector,
                "template": {
                    "metadata": {
                        "labels": labels,
                        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": str(_PORT)},
                    },
                    "spec": _pod(installation, selector),
                },
            },
        ),
        body("policy/v1", "PodDisruptionBudget", spec={"maxUnavailable": 1, "selector": selector}),
        body(
            "v1",
            "Service",
            spec={"selector": labels, "ports": [{"name": "http", "port": _PORT, "targetPort": "http"}]},
        ),
    ]


def _sync_rules(resources: Sequence[str]) -> list[Json]:
    if not resources:
        # Kubernetes lets nobody grant a right that they lack, and the components' roles hold many.
        return [_rule("*", "*", _SYNC), _rule(_RBAC, "roles clusterroles", "bind escalate")]
    if wrong := [
        each for each in resources if not re.fullmatch(rf"(\*|{_LABEL})(\.{_LABEL})*", each) or each == "*"
    ]:
        fix = "write one such as configmaps, deployments.apps or *.batch"
        raise Failure("usage", f"--resource {wrong[0]} is no PLURAL[.GROUP]; {fix}")
    return [_rule(group, plural, _SYNC) for plural, _, group in (each.partition(".") for each in resources)]


def _pod(installation: Installation, selector: Json) -> Json:
    apart = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    return {
        "serviceAccountName": installation.app,
        "enableServiceLinks": False,  # a Service named `reconciler` would set variables that we read
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
            }
        },
        "containers": [_container(installation)],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {
                "name": "secrets",
                "secret": {"secretName": installation.app, "optional": True, "defaultMode": 0o440},
            },
        ],
    }


def _container(installation: Installation) -> Json:
    def probe(path: str, **timings: int) -> Json:
        return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timings}

    url, secret = installation.url, {"name": installation.app}
    variables = {"HOME": "/tmp"}
    if url and not re.match("(https?|git|file)://", url):
        variables["RECONCILER_GIT_SSH_KEY"] = f"{_SECRETS_AT}/ssh-key"
        variables["RECONCILER_GIT_KNOWN_HOSTS"] = f"{_SECRETS_AT}/known-hosts"
    env: list[Json] = [{"name": name, "value": value} for name, value in variables.items()]
    if url is None:
        reference = {"secretKeyRef": secret | {"key": "RECONCILER_REPO"}}
        env.append({"name": "RECONCILER_REPO", "valueFrom": reference})
    arguments = ["run", *installation.arguments, f"--listen=0.0.0.0:{_PORT}", "--log-format=json"]
    return {
        "name": "reconciler",
        "image": installation.image,
        # The kubelet would read $(NAME) as a variable, and some of those are secrets.
        "args": [each.replace("$", "$$") for each in (*arguments, *(["--", url] if url else []))],
        "env": env,
        "envFrom": [{"secretRef": secret | {"optional": True}}],
        "ports": [{"name": "http", "containerPort": _PORT}],
        "startupProbe": probe("/healthz", periodSeconds=2, failureThreshold=60),
        "livenessProbe": probe("/healthz", periodSeconds=10, failureThreshold=6),
        "readinessProbe": probe("/readyz", periodSeconds=5),
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "2Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "secrets", "mountPath": _SECRETS_AT, "readOnly": True},
        ],
    }
