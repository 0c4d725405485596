"""Rule `plugin-escalation`: warns if the device plugin might drop an escalation from its tables.

From v26 the plugin needs a field that is written only for a plugin that is declared as v26.
"""

from collections.abc import Iterator

from reconciler.api.chip_policy import ChipPolicy
from reconciler.ascend import fault_config
from reconciler.ascend.components import DEVICE_PLUGIN
from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    if context.components.release_of(DEVICE_PLUGIN):
        return
    for key, policy in desired.policies.items():
        if not isinstance(policy, ChipPolicy):
            continue
        if not (policy.spec.fault_config and policy.spec.fault_config.customization):
            continue
        for index, escalation in enumerate(policy.spec.escalation):
            is_written = escalation.codes and int(escalation.window or 0) in fault_config.WINDOWS
            if is_written and escalation.times and not escalation.moves_pods:
                message = (
                    "the device plugin's version is unknown, and from v26 the plugin drops a frequency rule "
                    f"at {escalation.level} that has no ReleaseTimeWindow, so that only the reconciler "
                    "enforces this escalation; declare the DevicePlugin with its version, or use the level "
                    "SeparateNPU, which every release accepts"
                )
                yield RULE.warning(message, desired.declared_in[key].at("spec", "escalation", index))


RULE = Rule(
    id="plugin-escalation",
    topic=CHIPS,
    warning_when=(
        "A ChipPolicy writes an escalation with `times` at `PreSeparateNPU` to the device plugin's tables, "
        "and the plugin's version is not declared. [v26 drops that entry](components.md#releases)"
    ),
    check_repository=check_repository,
)
