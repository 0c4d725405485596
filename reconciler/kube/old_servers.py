"""Works around the bugs that older Kubernetes releases have in server-side apply and in dry runs."""

from typing import Any

from reconciler.core.kubernetes_version import KubernetesVersion
from reconciler.core.objects import Json, dig, group_of, items_of

_NO_ADAPTATION_SINCE = KubernetesVersion(1, 21)
# Earlier releases store an autoscaler as `autoscaling/v1`, and the conversion from that version has the bug.
_CORRECT_METRICS_SINCE = KubernetesVersion(1, 27)
# A custom resource has its own schema, in which a number may have to stay a number.
_GROUPS_WITH_QUANTITIES = ("", "apps", "autoscaling", "batch", "node.k8s.io", "storage.k8s.io")
# The last two keys on the way to each quantity in the schema of Kubernetes 1.20. Lists add no key.
_QUANTITY_MAPS = {
    *(("resources", key) for key in ("limits", "requests")),
    *(("spec", key) for key in ("capacity", "hard", "overhead")),
    *(("limits", key) for key in ("default", "defaultRequest", "max", "maxLimitRequestRatio", "min")),
    ("inlineVolumeSpec", "capacity"),
    ("overhead", "podFixed"),
    *(("status", key) for key in ("allocatable", "capacity", "hard", "used")),
}
_QUANTITIES = {
    ("emptyDir", "sizeLimit"),
    ("resourceFieldRef", "divisor"),
    *(("target", key) for key in ("averageValue", "value")),
    *((source, "targetAverageValue") for source in ("containerResource", "external", "pods", "resource")),
    ("external", "targetValue"),
    *(("object", key) for key in ("averageValue", "targetValue")),
}


def adapted_for_apply(body: Json, version: KubernetesVersion | None) -> Json:
    """Return an object that means the same as `body`, and that a server of this version can apply.

    Kubernetes 1.20 accepts a quantity only as a string, so `cpu: 1` is sent as `cpu: "1"`. It also needs
    the `protocol` of each port of a Service, because that field is a part of the port's key.
    """
    if version is None or version >= _NO_ADAPTATION_SINCE:
        return body
    if group_of(body["apiVersion"]) not in _GROUPS_WITH_QUANTITIES:
        return body
    adapted: Json = _with_quoted_quantities(body, ())  # a deep copy
    if (body["apiVersion"], body["kind"]) == ("v1", "Service"):
        for _, port in items_of(dig(adapted, "spec", "ports")):
            port["protocol"] = port.get("protocol") or "TCP"
    return adapted


def corrected_dry_run(result: Json, sent: Json, version: KubernetesVersion | None) -> Json:
    """Return the `result` of a dry run of the object `sent`, as a real write would have stored it.

    An older server appends the live metrics of a HorizontalPodAutoscaler to those that were sent.
    """
    if version is None or version >= _CORRECT_METRICS_SINCE or group_of(sent["apiVersion"]) != "autoscaling":
        return result
    sent_metrics, metrics = dig(sent, "spec", "metrics"), dig(result, "spec", "metrics")
    if not (sent_metrics and metrics):
        return result
    return result | {"spec": result["spec"] | {"metrics": metrics[: len(sent_metrics)]}}


def _with_quoted_quantities(value: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _with_quoted_quantities(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_quoted_quantities(item, keys) for item in value]
    if type(value) in (int, float) and (keys[-2:] in _QUANTITIES or keys[-3:-1] in _QUANTITY_MAPS):
        return str(value)
    return value
