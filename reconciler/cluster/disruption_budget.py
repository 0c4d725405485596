"""Defines `DisruptionBudget`, with the arithmetic of Kubernetes' disruption controller."""

from typing import NamedTuple, Self

from reconciler.core.objects import GroupKind, Json, Key, dig

BUDGET_KIND: GroupKind = ("policy", "PodDisruptionBudget")


class DisruptionBudget(NamedTuple):
    """A PodDisruptionBudget, with the number of evictions that the budget allows now."""

    namespace: str
    name: str
    selector: Json | None
    allowed: int
    field: str = ""  # `minAvailable`, `maxUnavailable`, or "" if it sets neither
    value: str = ""  # of that field: a number or a percentage
    always_allows_unready: bool = False  # its unhealthyPodEvictionPolicy is AlwaysAllow
    ready_pods: int = 0
    needed_pods: int = 0  # the Ready pods that it requires now

    @classmethod
    def of(cls, body: Json) -> Self:
        metadata, spec, status = body["metadata"], body.get("spec"), body.get("status")
        selector = dig(spec, "selector")
        if body.get("apiVersion") == "policy/v1beta1" and not selector:
            selector = None  # an empty selector matches no pod in this version, and every pod in policy/v1
        field = next((name for name in ("maxUnavailable", "minAvailable") if dig(spec, name) is not None), "")
        return cls(
            metadata.get("namespace") or "",
            metadata["name"],
            selector,
            dig(status, "disruptionsAllowed") or 0,
            field,
            str(dig(spec, field)) if field else "",
            always_allows_unready=dig(spec, "unhealthyPodEvictionPolicy") == "AlwaysAllow",
            ready_pods=dig(status, "currentHealthy") or 0,
            needed_pods=dig(status, "desiredHealthy") or 0,
        )

    @property
    def key(self) -> Key:
        return Key(*BUDGET_KIND, self.namespace, self.name)

    @property
    def needs_scale(self) -> bool:
        """Whether the budget depends on the number of replicas that its pods' controllers want."""
        return self.field == "maxUnavailable" or self.value.endswith("%")

    def allowed_with(self, ready: int, scale: int) -> int:
        """Return how many evictions the budget allows while `ready` of its pods are Ready.

        `scale` is the total number of replicas of those pods' controllers. Percentages are rounded up.
        """
        if not self.field or (self.needs_scale and not scale):
            return 0
        number = int(self.value.removesuffix("%"))
        if self.value.endswith("%"):
            number = -(-number * scale // 100)
        needed = max(scale - number, 0) if self.field == "maxUnavailable" else number
        return max(ready - needed, 0)

    def __str__(self) -> str:
        return f"PodDisruptionBudget {self.namespace}/{self.name}"
