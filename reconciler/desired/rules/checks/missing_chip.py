"""Rule `missing-chip`: a hold in a ChipPolicy should name a chip that the node has."""

from collections.abc import Iterator

from reconciler.api.chip_policy import ChipPolicy
from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    for key, policy in desired.policies.items():
        if not isinstance(policy, ChipPolicy):
            continue
        for index, hold in enumerate(policy.spec.hold):
            for pool in desired.pools.values():
                spec = pool.spec
                # The ids of plug-in cards follow their slots, so an id can exceed the number of chips.
                has_fixed_ids = spec.hardware and spec.hardware.chips_per_node
                if has_fixed_ids and hold.chip >= spec.chips and hold.node in spec.node_names:
                    message = (
                        f"node {hold.node} has no chip {hold.chip}; use 0 to {spec.chips - 1} as the chip "
                        "number"
                    )
                    yield RULE.warning(message, desired.declared_in[key].at("spec", "hold", index))


RULE = Rule(
    id="missing-chip",
    topic=CHIPS,
    warning_when="A hold in a ChipPolicy names a chip that the node does not have",
    check_repository=check_repository,
    waivable=False,
)
