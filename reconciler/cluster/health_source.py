"""Defines `HealthSource`, the base class to implement when you add support for a health source."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.ascend.stacks import Stack
from reconciler.cluster.node_health import MonitoringState, SchedulerView
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.core.resources import Resource
from reconciler.state.ledger import Fault, Ledger


class Watch(NamedTuple):
    """A kind of Kubernetes object that the reconciler watches for a health source, and in which namespace."""

    resource: Resource
    namespace: str = ""  # empty for all namespaces
    write_verbs: tuple[str, ...] = ()  # what else `install` has to grant on them, in that namespace
    is_custom_resource: bool = False  # so the cluster may not have the kind
    is_optional: bool = False  # it only adds detail, so an idle sync skips it, and it may be forbidden


@dataclass(frozen=True, eq=False)
class NodeReport:
    """What one health source says about one node."""

    # Only a source that reports on the node's chips sets these two. `unknown` is for a stale or bad report.
    state: MonitoringState = "not monitored"
    reason: str = ""
    faults: tuple[Fault, ...] = ()
    # Why a report about the whole node cannot be trusted, by reporter. `REPORTER CODE` is for one code.
    untrusted: Mapping[str, str] = field(default_factory=dict)
    # How schedulers come to avoid a bad chip. If neither of these lists it, the node is tainted.
    withheld_chips: frozenset[str] = frozenset()  # the kubelet is told that these are unhealthy
    # Some scheduler allocates the faulty chips, so the node is tainted even while no pod uses them.
    schedulers_may_ignore: bool = False
    vnpu_counts: Mapping[str, int] = field(default_factory=dict)  # of the faulty chips that are split
    scheduler_view: SchedulerView | None = None


class HealthSource(ABC):
    """The base class of health sources. A subclass reads one component's reports of chip or node health.

    The `parse_*` methods are called with a Kubernetes object whenever that object changes. The methods must
    not raise an exception on malformed content. A chip is named `<type>-<number>`, such as `Ascend910-3`.
    """

    name: str  # shown to users, and stored as the `source` of its faults
    stack: Stack | None = None  # if set, what it says about the nodes of other stacks is ignored
    watches: Sequence[Watch] = ()  # nodes and pods are always watched
    monitors_chips = True  # if False, it reports only faults, and no report means that there is no fault
    is_cluster_wide = False  # one component reports for all nodes, so its outage is not a warning for each

    @property
    def reporters(self) -> tuple[str, ...]:
        """All the values that this health source can put in the field `source` of a `Fault`."""
        return (self.name,)

    @abstractmethod
    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterable[tuple[str, NodeReport]]:
        """Return a node name and a `NodeReport` for each node that this health source has information on."""

    def parse_object(self, body: Json) -> object | None:
        """Return the data that `assess` needs from a watched object, or None to skip the object."""
        return None

    def collect(self, parsed: Mapping[str, Any]) -> Any:
        """Combine the results of `parse_object` into the value to store in `cluster.reports[self.name]`.

        `parsed` maps the name of each watched object to what `parse_object` returned for the object.
        """
        return parsed

    def parse_node(self, body: Json, node: Node) -> Node:
        """Return `node` with the information added that this health source reads from the Node object.

        `body` is the Node object. A health source can set `node.chips`, or add an entry to `node.reports`.
        """
        return node

    def is_renewal(self, old: Node, new: Node) -> bool:
        """Return whether a Node has changed only in the date of a fresh report, which needs no decision."""
        return False

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        """Return `pod` with the field `devices` set to the chips that the pod uses.

        The chips are read from `body`, the Pod object, for example from an annotation. If `body` names no
        chips, `pod` is returned unchanged.
        """
        return pod

    def report_date(self, cluster: Cluster, node: str) -> float | None:
        """Return when the report about a node's chips was written, or None if that is unknown.

        After a reboot, a node takes work again only when this date has changed.
        """
        return None

    def resolve_pods(self, cluster: Cluster) -> Iterable[Pod]:
        """Return updated copies of the pods whose chips `parse_pod` could not find in the Pod object.

        Each copy has the field `devices` set, with the help of the health report of the pod's node.
        """
        return ()


def staleness(updated: float | None, now: float, limit: float, *, report: str, writer: str) -> str:
    """Return a message if a health report is too old or is dated in the future, and otherwise "".

    A component that has stopped leaves its last report in the cluster, so the date has to be checked.
    `updated` is the report's date, and `limit` is the maximum age in seconds. `report` and `writer` are the
    names of the report and of the component, for the message.
    """
    if updated is not None and now - updated > limit:
        return f"the node's {report} is over {format_duration(limit)} old; check the {writer} on that node"
    if updated is not None and updated - now > limit:
        return f"the node's {report} is dated in the future; check the node's clock"
    return ""
