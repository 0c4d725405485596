"""A made-up health source. A ChipProbe object, named after its node, lists the chips that are broken."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.cluster.health_source import HealthSource, NodeReport, Watch
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, annotations_of, dig
from reconciler.core.resources import Resource
from reconciler.state.ledger import Fault, Ledger

CHIP_PROBES = Resource("example.com/v1", "ChipProbe", "chipprobes")


class ChipProbeSource(HealthSource):
    name = "chip probe"
    watches = (Watch(CHIP_PROBES, is_custom_resource=True),)

    def parse_object(self, body: Json) -> list[int]:
        return list(dig(body, "spec", "broken") or [])

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        chip = annotations_of(body).get("example.com/chip")
        return replace(pod, devices=(f"Ascend910-{chip}",)) if chip else pod

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        for node, broken in cluster.reports.get(self.name, {}).items():
            faults = tuple(
                Fault(chip=f"Ascend910-{chip}", source=self.name, effect="unhealthy", level="Broken")
                for chip in broken
            )
            yield node, NodeReport("monitored", faults=faults)


CHIP_PROBE = ChipProbeSource()
