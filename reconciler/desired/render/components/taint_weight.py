"""Makes Volcano prefer the nodes that a MaintenancePlan has finished, so that each pod moves about once."""

from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.ascend import scheduler_conf
from reconciler.desired.declared_components import scheduler_conf_of

# By default, the Ascend plugin's preference for full nodes outweighs a PreferNoSchedule taint.
_WEIGHT = 20


def with_taint_weight(manifest: Manifest) -> Manifest:
    """Return Volcano's scheduler configuration with more weight for taints. Other objects are unchanged."""
    text = scheduler_conf_of(manifest)
    if text is None:
        return manifest
    data = manifest.body["data"] | {scheduler_conf.KEY: scheduler_conf.with_taint_weight(text, _WEIGHT)}
    return replace(manifest, body=manifest.body | {"data": data})
