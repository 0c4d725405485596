"""Rule `flag-combination`: the device plugin's flags must not conflict with each other.

The flags must also be compatible with the type of chip and with Volcano's flags.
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
        yield RULE.error(
            f"the device plugin's flag {PRESET_FLAG}=false turns on dynamic vNPUs, but {problem}",
            component.at_flag(PRESET_FLAG),
        )
    if mixes_cards and uses_volcano:
        message = f"{_MIXED_FLAG} cannot be used with volcanoType; set one of these two flags to false"
        yield RULE.error(message, component.at_flag(_MIXED_FLAG))
    if component.flag_value(_SHARE_FLAG) in (None, 1):
        return
    if uses_volcano:
        conflict = f"volcanoType; set {_SHARE_FLAG} to 1, or set volcanoType to false"
    elif mixes_cards:
        conflict = f"{_MIXED_FLAG}; set {_SHARE_FLAG} to 1, or set {_MIXED_FLAG} to false"
    elif uses_dynamic_vnpus:
        conflict = f"dynamic vNPUs; set {_SHARE_FLAG} to 1, or set {PRESET_FLAG} to true"
    else:
        return
    yield RULE.error(f"{_SHARE_FLAG} above 1 cannot be used with {conflict}", component.at_flag(_SHARE_FLAG))


def _dynamic_vnpu_problem(plugin: DeclaredComponent, context: RuleContext) -> str | None:
    """Return the problem that prevents the device plugin from offering dynamic vNPUs, or None.

    The text is the end of an error message, and includes the fix.
    """
    if plugin.flag_value("volcanoType") is False:
        return "that feature needs volcanoType, which is false; set the flag volcanoType to true"
    if plugin.chip_type == "Ascend310":
        return f"Ascend310 chips do not support dynamic vNPUs; remove the flag {PRESET_FLAG}"
    for pool in context.pools.values():
        product = pool.spec.hardware
        runs_in_pool = plugin.template.node_selector.items() <= pool.node_labels.items()
        if (
            runs_in_pool
            and product
            and product.chip_type == plugin.chip_type
            and not product.splits_dynamically
        ):
            return (
                f"the chips of pool {pool.metadata.name} do not support dynamic vNPUs; remove the flag "
                f"{PRESET_FLAG}"
            )
    if any(volcano.flag_value(PRESET_FLAG) for volcano in context.components.of(VOLCANO)):
        return f"dynamic vNPUs are turned off in Volcano; set {PRESET_FLAG} to false in Volcano's flags too"
    return None


RULE = Rule(
    id="flag-combination",
    topic=COMPONENTS,
    error_when=(
        "The device plugin has two flags that cannot be used together. Or the device plugin enables dynamic "
        "vNPUs, but the chips do not support that feature, or Volcano does not enable that feature"
    ),
    check_component=check_component,
)
