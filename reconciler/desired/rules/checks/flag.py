"""Rule `flag`: finds mistakes on a component's command line.

The mistakes are unknown flags, flags that the program would ignore, and a `logFile` path that cannot be used.
"""

import posixpath
from collections.abc import Iterator

from reconciler.ascend import flags
from reconciler.ascend.components import VOLCANO
from reconciler.core.findings import Finding
from reconciler.core.objects import dig
from reconciler.core.wording import close_match
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule

_SYSTEM_FOLDERS = {
    *("/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/opt", "/proc", "/root", "/run", "/sbin", "/sys"),
    *("/tmp", "/usr", "/usr/local", "/var", "/var/lib", "/var/log", "/var/run"),
}


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    yield from _check_names(component)
    if component.program is VOLCANO or not component.command_line:
        return
    stray_word = component.command_line.positional_argument
    if stray_word and not stray_word.startswith("$"):
        message = (
            f"{component.program.binary} ignores all flags after the word {stray_word}; "
            "write each flag as -name=value"
        )
        yield RULE.error(message, component.at_flag(""))
    yield from _check_log_file(component)


def _check_names(component: DeclaredComponent) -> Iterator[Finding]:
    program, declaration = component.program, component.manifest.component
    for name in component.checkable_flags():
        if flags.definitions(program.flags, name, component.release):
            continue
        if declaration and flags.definitions(program.flags, name):  # another release has the flag
            message = (
                f"{program.kind} {declaration.spec.version} has no flag {name}; "
                "remove the flag, or correct spec.version"
            )
            yield RULE.error(message, component.at_flag(name))
        elif intended := close_match(name, {flag.name for flag in program.flags}):
            message = f"{program.kind} has no flag {name}; did you mean {intended}?"
            yield RULE.warning(message, component.at_flag(name))


def _check_log_file(component: DeclaredComponent) -> Iterator[Finding]:
    log_file = (component.settings or {}).get("logFile")
    if log_file is None:
        return
    folder = posixpath.dirname(posixpath.normpath(log_file))
    if component.manifest.component and folder in _SYSTEM_FOLDERS:
        message = (
            f"this logFile is directly in the host's system folder {folder}, so that whole folder would be "
            "mounted into the container; put the log file in a folder of its own"
        )
        yield RULE.error(message, component.at_flag("logFile"))
        return
    if "$" in log_file or dig(component.container, "securityContext", "readOnlyRootFilesystem") is not True:
        return
    mount = component.mount_containing(log_file)
    if mount is None or mount.get("readOnly"):
        default_file = flags.definitions(component.program.flags, "logFile")[0].default
        message = (
            f"{component.program.binary} cannot write its logFile, because the path is read-only; "
            f"choose a file in a writable volume, such as {posixpath.dirname(str(default_file))}"
        )
        yield RULE.error(message, component.at_flag("logFile"))


RULE = Rule(
    id="flag",
    topic=COMPONENTS,
    error_when=(
        "A flag does not exist in the component's version. Or the command line has a word that is not a "
        "flag, so the program ignores all later flags. Or the `logFile` is not writable, or is directly in "
        "a system folder"
    ),
    warning_when="A flag is unknown, and looks like a misspelling of a known flag",
    check_component=check_component,
)
