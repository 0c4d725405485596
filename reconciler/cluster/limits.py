"""Quotas, queues, volumes and namespace labels, which can keep a pod off a node that has free chips."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple, Self

from reconciler.cluster.disruption_budget import BUDGET_KIND, DisruptionBudget
from reconciler.core.objects import QUEUE, Json, Key, dig, labels_of, text_of, texts_in
from reconciler.core.quantities import amounts, parse_quantity
from reconciler.core.selectors import are_valid_node_terms

ClaimName = tuple[str, str]  # namespace and name
NamespaceLabels = Mapping[str, Mapping[str, str]]  # by the name of the namespace

# The scheduler keeps a volume's pods on nodes that match these labels of the volume, or have none of them.
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_NODE_LABEL_BY_VOLUME_LABEL = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class Storage(NamedTuple):
    """What a PersistentVolume offers, or what a PersistentVolumeClaim requests."""

    storage_class: object  # None if a claim leaves it to the cluster's default
    volume_mode: object
    access_modes: frozenset[str]
    size: Fraction

    @classmethod
    def of(cls, body: Json) -> Self:
        spec = body.get("spec")
        sizes = text_of(dig(spec, "capacity") or dig(spec, "resources", "requests"))
        return cls(
            dig(spec, "storageClassName"),
            dig(spec, "volumeMode") or "Filesystem",
            frozenset(texts_in(dig(spec, "accessModes"))),
            parse_quantity(sizes.get("storage", "0")) or Fraction(),
        )

    def satisfies(self, request: "Storage") -> bool:
        return (
            (self.storage_class or "", self.volume_mode) == (request.storage_class, request.volume_mode)
            and self.access_modes >= request.access_modes
            and self.size >= request.size
        )


class Volume(NamedTuple):
    """Describes which nodes can mount a PersistentVolume, and whether several can at the same time."""

    is_shared: bool  # several nodes can mount it at the same time
    node_terms: list[Json] | None = None  # its required node affinity
    is_for_one_pod: bool = False
    unbound_storage: Storage | None = None  # what it offers, unless a claim has or had it
    reserved_for: ClaimName | None = None

    @classmethod
    def of(cls, body: Json) -> Self:
        """Create a `Volume` from a PersistentVolume, or from a PersistentVolumeClaim that git declares."""
        terms = dig(body, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
        if not are_valid_node_terms(terms):  # the API server will refuse it, so no claim gets it
            return cls(is_shared=False)
        in_zone = [
            {"key": _NODE_LABEL_BY_VOLUME_LABEL[label], "operator": "In", "values": value.split("__")}
            for label, value in text_of(labels_of(body)).items()
            if label in _NODE_LABEL_BY_VOLUME_LABEL
        ]
        if in_zone:
            unlabelled = [{"key": label, "operator": "DoesNotExist"} for label in _NODE_LABEL_BY_VOLUME_LABEL]
            terms = [
                term | {"matchExpressions": [*(term.get("matchExpressions") or ()), *expressions]}
                for term in terms or [{}]
                for expressions in (in_zone, unlabelled)
            ]
        storage, claim = Storage.of(body), text_of(dig(body, "spec", "claimRef"))
        return cls(
            any(mode.endswith("Many") for mode in storage.access_modes),
            terms,
            is_for_one_pod="ReadWriteOncePod" in storage.access_modes,
            unbound_storage=None if claim.get("uid") else storage,
            reserved_for=(claim.get("namespace", ""), claim.get("name", "")) if claim else None,
        )


class Allowance(NamedTuple):
    """How much of one resource a quota allows, in the units of `Amounts`."""

    name: str  # as in the quota, such as `requests.cpu`
    hard: int
    used: int

    @property
    def resource(self) -> str:
        return _resource_of(self.name)


class Quota(NamedTuple):
    """A ResourceQuota that limits pods."""

    namespace: str
    name: str
    allowances: tuple[Allowance, ...]
    has_scopes: bool = False  # it counts only some of the namespace's pods

    @property
    def is_exceeded(self) -> bool:
        """Whether the quota was lowered below what is in use, so that even a replacement pod is refused."""
        return any(allowance.used > allowance.hard for allowance in self.allowances)

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Create a `Quota` from a ResourceQuota. Return None if the ResourceQuota does not limit pods."""
        hard = {name: text for name, text in text_of(dig(body, "spec", "hard")).items() if _limits_pods(name)}
        if not hard:
            return None
        used = text_of(dig(body, "status", "used"))
        allowances = tuple(
            Allowance(name, _amount(name, limit), _amount(name, used.get(name, "0")))
            for name, limit in sorted(hard.items())
        )
        has_scopes = bool(dig(body, "spec", "scopes") or dig(body, "spec", "scopeSelector"))
        return cls(Key.of(body).namespace, Key.of(body).name, allowances, has_scopes)


class Queue(NamedTuple):
    """A Volcano queue that is closed or sets `spec.capability`, and so can keep pods from starting."""

    name: str
    is_closed: bool
    capability: tuple[tuple[str, int], ...] = ()  # the most of each resource that its pods may request

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Create a `Queue` from a Volcano Queue. Return None if the queue is open and sets no limit."""
        is_closed = dig(body, "status", "state") in ("Closed", "Closing")
        declared = dig(body, "spec", "capability")
        if not (is_closed or declared):
            return None
        return cls(Key.of(body).name, is_closed, tuple(sorted(amounts(text_of(declared)).items())))


@dataclass(frozen=True)
class Limits:
    """The quotas, queues, volumes and namespace labels of a cluster."""

    quotas: frozenset[Quota] = frozenset()
    queues: frozenset[Queue] = frozenset()
    volumes: Mapping[ClaimName, Volume] = field(default_factory=dict)  # of the claims that are bound
    volumes_by_name: Mapping[str, Volume] = field(default_factory=dict)  # bound or not
    namespaces: NamespaceLabels | None = None  # None if the reconciler could not list them
    declared_budgets: Sequence[DisruptionBudget] = ()  # only in a plan; the live ones are in `Cluster`
    are_quotas_unread: bool = False  # the reconciler could not list quotas or queues
    are_volumes_unread: bool = False  # the reconciler could not list claims or volumes

    def with_declared(self, bodies: Iterable[Json]) -> Self:
        """Return the limits as they will be after `bodies`, the objects of a revision, are applied."""
        quotas, queues = set(self.quotas), set(self.queues)
        volumes_by_name, namespaces = dict(self.volumes_by_name), dict(self.namespaces or {})
        claims, budgets = [], []
        for body in bodies:
            if body["kind"] == "ResourceQuota" and (quota := Quota.of(body)):
                quotas.add(quota)
            elif body["kind"] == QUEUE[1] and Key.of(body).group_kind == QUEUE and (queue := Queue.of(body)):
                queues.add(queue)
            elif body["kind"] == "PersistentVolume":
                volumes_by_name.setdefault(Key.of(body).name, Volume.of(body))
            elif body["kind"] == "PersistentVolumeClaim":
                claims.append(body)
            elif body["kind"] == BUDGET_KIND[1] and Key.of(body).group_kind == BUDGET_KIND:
                budgets.append(DisruptionBudget.of(body))
            elif body["kind"] == "Namespace":
                name = Key.of(body).name
                namespaces[name] = {**namespaces.get(name, {}), **text_of(labels_of(body))}
        return replace(
            self,
            quotas=frozenset(quotas),
            queues=frozenset(queues),
            volumes={**_future_bindings(claims, volumes_by_name), **self.volumes},
            volumes_by_name=volumes_by_name,
            declared_budgets=budgets,
            namespaces=None if self.namespaces is None else namespaces,
        )


def _future_bindings(claims: Sequence[Json], volumes: Mapping[str, Volume]) -> dict[ClaimName, Volume]:
    """Return the volume that each claim is certain to get, because one of the two names the other."""
    reserved = {volume.reserved_for: name for name, volume in volumes.items() if volume.unbound_storage}
    wanted = {}
    for body in claims:
        key = Key.of(body)
        claim = key.namespace, key.name
        wanted[claim] = str(dig(body, "spec", "volumeName") or reserved.get(claim, "")), Storage.of(body)
    contenders = Counter(name for name, _ in wanted.values())
    return {
        claim: volume
        for claim, (name, request) in wanted.items()
        if (volume := volumes.get(name))
        and volume.unbound_storage
        and volume.unbound_storage.satisfies(request)
        and (volume.reserved_for == claim if volume.reserved_for else contenders[name] == 1)
    }


def _resource_of(quota_name: str) -> str:
    return quota_name.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def _amount(quota_name: str, quantity: str) -> int:
    return sum(amounts({_resource_of(quota_name): quantity}).values())


def _limits_pods(resource: str) -> bool:
    if resource in ("cpu", "memory", "pods", "count/pods"):
        return True
    return resource.startswith(("requests.", "limits.")) and resource != "requests.storage"
