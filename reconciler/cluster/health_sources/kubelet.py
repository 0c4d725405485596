"""The kubelet as a health source, which reports a fault for each node that is not Ready."""

from collections.abc import Iterator

from reconciler.cluster.health_source import HealthSource, NodeReport
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Fault, Ledger


class KubeletSource(HealthSource):
    """Reports a fault with the effect `lost` for each node that is not Ready."""

    name = "kubelet"
    monitors_chips = False

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        for name, node in cluster.nodes.items():
            if not node.ready:
                lost = Fault(
                    chip="",
                    source=self.name,
                    effect="lost",
                    level="NotReady",
                    raised_at=node.ready_changed_at,
                )
                yield name, NodeReport(faults=(lost,))


KUBELET = KubeletSource()
