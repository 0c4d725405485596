"""Rules about a component's flags. Most bad ones end its process, on every node at once."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from reconciler.ascend import components, flags
from reconciler.ascend.flags import Flag
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import dig
from reconciler.core.wording import close_match
from reconciler.desired.declared_components import Installed
from reconciler.desired.rules.context import Context
from reconciler.desired.rules.vnpu import PRESET

_SHARED = "shareDevCount"
_MIXED = "use310PMixedInsert"
_SYSTEM_FOLDERS = {
    f"/{each}"
    for each in (
        "bin",
        "boot",
        "dev",
        "etc",
        "home",
        "lib",
        "opt",
        "proc",
        "root",
        "run",
        "sbin",
        "sys",
        "tmp",
        "usr",
        "usr/local",
        "var",
        "var/lib",
        "var/log",
        "var/run",
    )
}


def values(installed: Installed, context: Context) -> Iterator[Finding]:
    component, program = installed.manifest.component, installed.program
    unchecked = component.spec.extra_flags if component else {}
    for name, text in (installed.settings or {}).items():
        if name in unchecked or "$(" in text or text.startswith("$"):
            continue
        known = flags.definitions(program.flags, name, installed.release)
        if known and all(flag.read(text) is None for flag in known):
            yield _out_of_range(installed, known[-1], text)
        elif not known and component and flags.definitions(program.flags, name):
            message = (
                f"{program.kind} {component.spec.version} has no flag {name}; "
                "remove it, or correct the version"
            )
            yield error("flag", message, installed.at(name))
        elif not known and (meant := close_match(name, {flag.name for flag in program.flags})):
            yield warning(
                "flag", f"{program.kind} v7.3 has no flag {name}; did you mean {meant}?", installed.at(name)
            )
    if program is not components.VOLCANO and installed.line:
        if installed.line.stray and not installed.line.stray.startswith("$"):
            message = (
                f"{program.binary} reads no flag after the word {installed.line.stray}; "
                "write each as -name=value"
            )
            yield error("flag", message, installed.at(""))
        for name, times in Counter(each.name for each in installed.line.settings).items():
            if times > 1:
                yield warning(
                    "duplicate",
                    f"the flag {name} is given {times} times, and the last holds; keep one",
                    installed.at(name),
                )
        yield from _log_file(installed)


def combinations(installed: Installed, context: Context) -> Iterator[Finding]:
    if installed.program is not components.DEVICE_PLUGIN:
        return
    volcano, mixed, dynamic = (
        installed.value("volcanoType"),
        installed.value(_MIXED),
        installed.value(PRESET) is False,
    )
    shared = installed.value(_SHARED) not in (None, 1)
    pools = (
        pool
        for pool in context.pools.values()
        if pool.spec.hardware and pool.spec.hardware.chip_type == installed.chip_type
    )
    selected = installed.template.node_selector.items()
    unsplittable = [
        pool.metadata.name
        for pool in pools
        if pool.spec.hardware
        and not pool.spec.hardware.splits_dynamically
        and all(pool.node_labels.get(key) == value for key, value in selected)
    ]
    static_volcano = next(
        (each for each in context.components.of(components.VOLCANO) if each.value(PRESET)), None
    )
    clashes = (
        (PRESET, dynamic and volcano is False, "false needs volcanoType; set that to true"),
        (PRESET, dynamic and installed.chip_type == "Ascend310", "false is not for the 310; remove it"),
        (
            PRESET,
            dynamic and unsplittable,
            f"false is not for the chips of pool {''.join(unsplittable[:1])}; remove it",
        ),
        (PRESET, dynamic and static_volcano, "false needs the same in Volcano's flags; set it there too"),
        (_MIXED, mixed and volcano, "excludes volcanoType; turn one off"),
        (_SHARED, shared and volcano, "above 1 excludes volcanoType; turn one off"),
        (_SHARED, shared and mixed, f"above 1 excludes {_MIXED}; turn one off"),
        (_SHARED, shared and dynamic, f"above 1 excludes dynamic vNPUs; remove it, or {PRESET}"),
    )
    told = set()
    for name, clash, problem in clashes:
        if clash and name not in told:
            told.add(name)
            yield error("flag-combination", f"{name} {problem}", installed.at(name))


def _out_of_range(installed: Installed, flag: Flag, text: str) -> Finding:
    component = installed.manifest.component
    version = f" in {component.spec.version}" if component else ""
    effect = f"goes by {flags.written(flag.default)} instead" if flag.lenient else "exits"
    message = (
        f"{installed.program.binary} {effect} if {flag.name} is {text[:40] or 'empty'}{version}; "
        f"make it {flag.allowed}"
    )
    return error("flag-range", message, installed.at(flag.name))


def _log_file(installed: Installed) -> Iterator[Finding]:
    file = (installed.settings or {}).get("logFile")
    if (
        file
        and installed.manifest.component
        and posixpath.dirname(posixpath.normpath(file)) in _SYSTEM_FOLDERS
    ):
        message = "that logFile would mount a system folder of the host, whole; give it a folder of its own"
        yield error("flag", message, installed.at("logFile"))
        return
    if (
        file is None
        or "$" in file
        or dig(installed.container, "securityContext", "readOnlyRootFilesystem") is not True
    ):
        return
    mount = installed.mount_holding(file)
    if mount is None or mount.get("readOnly"):
        usual = posixpath.dirname(str(flags.definitions(installed.program.flags, "logFile")[0].default))
        message = (
            f"{installed.program.binary} cannot write its logFile there; "
            f"give a file in a writable volume, such as {usual}"
        )
        yield error("flag", message, installed.at("logFile"))
