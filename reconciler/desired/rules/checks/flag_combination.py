"""Rule `flag-combination`: a component's flags must not conflict with each other.

The device plugin's flags must also be compatible with the type of chip and with Volcano's flags.
"""

from collections.abc import Iterator

from reconciler.ascend.components import DEVICE_PLUGIN, VOLCANO
from reconciler.ascend.flags import HEALTHZ, SOFT_SHARE_FOLDER, TLS_FILES
from reconciler.ascend.releases import V26_0
from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule
from reconciler.desired.rules.vendor_fields import PRESET_FLAG

_SHARE_FLAG = "shareDevCount"
_MIXED_FLAG = "use310PMixedInsert"
_SINGLE_DIE_FLAG = "useSingleDieMode"
_SOFT_SHARES = 100  # each share is one percent of a chip


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    tls_files = [name for name in TLS_FILES if component.flag_value(name)]
    if len(tls_files) == 1 and component.flag_value(HEALTHZ):
        message = f"{component.program.binary} exits unless it has both {' and '.join(TLS_FILES)}; set both"
        yield RULE.error(message, component.at_flag(tls_files[0]))
    if component.program is DEVICE_PLUGIN:
        yield from _check_plugin(component, context)


def _check_plugin(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    if component.flag_value(SOFT_SHARE_FOLDER) and (problem := _soft_sharing_problem(component, context)):
        message = f"the device plugin's flag {SOFT_SHARE_FOLDER} turns on soft sharing, which needs {problem}"
        yield RULE.error(message, component.at_flag(SOFT_SHARE_FOLDER))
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
    if uses_volcano and component.earliest_release < V26_0:
        conflict = f"volcanoType before v26; set {_SHARE_FLAG} to 1, or set volcanoType to false"
    elif mixes_cards:
        conflict = f"{_MIXED_FLAG}; set {_SHARE_FLAG} to 1, or set {_MIXED_FLAG} to false"
    elif uses_dynamic_vnpus:
        conflict = f"dynamic vNPUs; set {_SHARE_FLAG} to 1, or set {PRESET_FLAG} to true"
    else:
        return
    yield RULE.error(f"{_SHARE_FLAG} above 1 cannot be used with {conflict}", component.at_flag(_SHARE_FLAG))


def _soft_sharing_problem(plugin: DeclaredComponent, context: RuleContext) -> str | None:
    """Return what the device plugin lacks for soft sharing, with the fix, or None."""
    if not str(plugin.flag_value(SOFT_SHARE_FOLDER)).startswith(("/", "$")):
        return "an absolute path; write a path such as /share_device"
    if plugin.flag_value(_SHARE_FLAG) not in (None, _SOFT_SHARES):
        return f"{_SOFT_SHARES} shares of each chip; set the flag {_SHARE_FLAG} to {_SOFT_SHARES}"
    if plugin.flag_value("volcanoType") is False:
        return "Volcano; set the flag volcanoType to true"
    if plugin.flag_value(_SINGLE_DIE_FLAG) is False:
        for name, pool in context.pools.items():
            if plugin.runs_in(pool) and pool.spec.hardware and pool.spec.hardware.family == "A3":
                return f"single dies on the A3 chips of pool {name}; set the flag {_SINGLE_DIE_FLAG} to true"
    return None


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
        if product and plugin.runs_in(pool) and not product.splits_dynamically(plugin.release):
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
        "A component has two flags that cannot be used together, or a flag without another that it needs. Or "
        "the device plugin enables dynamic vNPUs, but the chips do not support that feature, or Volcano does "
        "not enable that feature"
    ),
    check_component=check_component,
)
