"""Rules about how many chips a pod asks for."""

from collections.abc import Iterator, Mapping

from reconciler.spec import marks
from reconciler.spec.documents import Manifest
from reconciler.spec.findings import Finding, error
from reconciler.spec.kinds import NodePool
from reconciler.spec.objects import containers_of, dig


def chip_count(manifest: Manifest, pools: Mapping[str, NodePool]) -> Iterator[Finding]:
    """The API server accepts a pod that no node can hold, and it stays Pending."""
    path = ("spec",) if manifest.key.group_kind == ("", "Pod") else ("spec", "template", "spec")
    pod = dig(manifest.body, *path)
    pool = pools.get(str(dig(pod, "nodeSelector", marks.POOL_LABEL)))
    if pool is None or pool.spec.hardware is None:
        return
    resource, wanted = pool.spec.hardware.resource, 0
    for index, container in enumerate(containers_of(pod)):
        limit = str(dig(container, "resources", "limits", resource))
        wanted += int(limit) if limit.isdecimal() and len(limit) < 20 else 0
        if wanted > pool.spec.chips:
            message = (
                f"{manifest.key} asks for {wanted} chips a pod, and a node of pool {pool.metadata.name} "
                f"has {pool.spec.chips}; ask for at most {pool.spec.chips}"
            )
            yield error(
                "chip-count",
                message,
                manifest.at(*path, "containers", index, "resources", "limits", resource),
            )
            return
