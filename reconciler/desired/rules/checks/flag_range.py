"""Rule `flag-range`: a component's flag must have a valid value.

Most invalid values make the program exit, on every node at the same time.
"""

from collections.abc import Iterator

from reconciler.ascend import flags
from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    for name, text in component.checkable_flags().items():
        definitions = component.flag_definitions(name)
        if not definitions or any(definition.read(text) is not None for definition in definitions):
            continue
        flag, declaration = definitions[-1], component.manifest.component
        version = f" {declaration.spec.version}" if declaration else ""
        effect = f"uses {flags.format_value(flag.default)} instead" if flag.lenient else "exits"
        message = (
            f"{component.program.binary}{version} {effect} if the flag {flag.name} is "
            f"{text[:40] or 'empty'}; the value must be {flag.allowed}"
        )
        yield RULE.error(message, component.at_flag(flag.name))


RULE = Rule(
    id="flag-range",
    topic=COMPONENTS,
    error_when=(
        "A flag's value has the wrong type or is out of range. A plain manifest does not state its "
        "MindCluster version, so a flag in a plain manifest is reported only if the value is invalid in "
        "every release that has all the manifest's flags"
    ),
    check_component=check_component,
)
