"""Rule `flag-combination`: the device plugin's flags must not conflict with each other.

They must also be compatible with the type of chip and with Volcano's flags.
"""

from collections.abc import Iterator

from reconciler.ascend.components import DEVICE_PLUGIN, VOLCANO
from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule
from reconciler.desired.rules.vendor_fields import PRESET_FLAG

_SHARE_FLAG = "shareDevCount"
_MIXED_FLAG = "use310PMixedInsert"


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    if component.program is not DEVICE_PLUGIN:
        return
    uses_volcano = component.flag_value("volcanoType")
    mixes_cards = component.flag_value(_MIXED_FLAG)
    uses_dynamic_vnpus = component.flag_value(PRESET_FLAG) is False
    if uses_dynamic_vnpus and (problem := _dynamic_vnpu_problem(component, context)):
        yield RULE.error(f"{PRESET_FLAG}=false {problem}", component.at_flag(PRESET_FLAG))
    if mixes_cards and uses_volcano:
        message = f"{_MIXED_FLAG} cannot be used with volcanoType; turn one of them off"
        yield RULE.error(message, component.at_flag(_MIXED_FLAG))
    if component.flag_value(_SHARE_FLAG) in (None, 1):
        return
    if uses_volcano:
        conflict = "volcanoType; turn one of them off"
    elif mixes_cards:
        conflict = f"{_MIXED_FLAG}; turn one of them off"
    elif uses_dynamic_vnpus:
        conflict = f"dynamic vNPUs; remove {_SHARE_FLAG} or {PRESET_FLAG}"
    else:
        return
    yield RULE.error(f"{_SHARE_FLAG} above 1 cannot be used with {conflict}", component.at_flag(_SHARE_FLAG))


def _dynamic_vnpu_problem(plugin: DeclaredComponent, context: RuleContext) -> str | None:
    """Return the problem that prevents the device plugin from offering dynamic vNPUs, or None.

    The text is the end of an error message, and includes the fix.
    """
    if plugin.flag_value("volcanoType") is False:
        return "needs volcanoType; set volcanoType to true"
    if plugin.chip_type == "Ascend310":
        return "is not supported on Ascend310 chips; remove the flag"
    for pool in context.pools.values():
        product = pool.spec.hardware
        runs_in_pool = plugin.template.node_selector.items() <= pool.node_labels.items()
        if (
            runs_in_pool
            and product
            and product.chip_type == plugin.chip_type
            and not product.splits_dynamically
        ):
            return f"is not supported on the chips of pool {pool.metadata.name}; remove the flag"
    if any(volcano.flag_value(PRESET_FLAG) for volcano in context.components.of(VOLCANO)):
        return "must also be set in Volcano's flags, but Volcano has true; set it to false there too"
    return None


RULE = Rule(
    id="flag-combination",
    topic=COMPONENTS,
    error_when=(
        "The device plugin has two flags that cannot be used together. Or it enables dynamic vNPUs, but the "
        "chips do not support them or Volcano does not enable them"
    ),
    check_component=check_component,
)
