"""Finds MindCluster's components among a repository's objects.

A component is found in both forms: rendered from one of the reconciler's kinds, such as ClusterD, or written
as a plain manifest.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from reconciler.api.documents import Manifest
from reconciler.api.node_pool import NodePool
from reconciler.ascend import components as vendor
from reconciler.ascend import flags, labels, rank_table, scheduler_conf
from reconciler.ascend.command_line import CommandLine
from reconciler.ascend.components import ComponentProgram
from reconciler.ascend.flags import Flag, FlagValue
from reconciler.ascend.releases import Release
from reconciler.core.findings import Location
from reconciler.core.objects import CONFIG_MAP, DAEMON_SET, DEPLOYMENT, FieldPath, Json, dig, items_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

# A step in a field path. The next step names a flag inside the field's text.
FLAG_STEP = "<flag>"

_COMPONENT_KINDS = {kind for _, kind in (CONFIG_MAP, DEPLOYMENT, DAEMON_SET)}


@dataclass(frozen=True)
class DeclaredComponent:
    """A container that runs one of MindCluster's programs, and the program's command-line flags."""

    program: ComponentProgram
    template: PodTemplate
    container: Json
    command_line: CommandLine | None
    settings: Mapping[str, str] | None  # by flag; None if unknown, as when a script in the image sets them
    settings_manifest: Manifest  # the workload itself, or the ConfigMap of Volcano's scheduler
    settings_path: FieldPath

    @property
    def manifest(self) -> Manifest:
        return self.template.manifest

    @property
    def release(self) -> Release | None:
        """The MindCluster release that the component declares in `spec.version`.

        The value is None if the component is written as a plain Kubernetes manifest. The image tag is not
        used, because the vendor's own manifests have outdated tags.
        """
        return self.manifest.component.spec.release if self.manifest.component else None

    @property
    def earliest_release(self) -> Release:
        """The declared release, or for a plain manifest the first release that has all its flags."""
        return self.release or flags.earliest_release(self.program.flags, self.settings or ())

    @property
    def chip_type(self) -> str | None:
        """The chip type in the component's node selector, or None if the selector names no chip type."""
        accelerator = self.template.node_selector.get(labels.ACCELERATOR)
        return accelerator.removeprefix("huawei-") if accelerator else None

    def runs_in(self, pool: NodePool) -> bool:
        """Return whether the component's node selector matches a pool whose chips MindCluster manages."""
        is_managed = pool.spec.hardware is not None and pool.spec.effective_stack == "MindCluster"
        return is_managed and self.template.node_selector.items() <= pool.node_labels.items()

    def flag_definitions(self, name: str) -> list[Flag]:
        """Return the definitions of the flag `name` in the releases that the component may be."""
        definitions = flags.definitions(self.program.flags, name, self.release)
        earliest = self.earliest_release
        return [flag for flag in definitions if earliest < flag.before]

    def flag_value(self, name: str) -> FlagValue | None:
        """Return the value of the command-line flag `name`, or the flag's default if the flag is not set.

        Return None if the value is unknown.
        """
        definitions = self.flag_definitions(name)
        if self.settings is None or not definitions:
            return None
        if name not in self.settings:
            return definitions[-1].default
        values = (flag.read(self.settings[name]) for flag in definitions)
        return next((value for value in values if value is not None), None)

    def checkable_flags(self) -> dict[str, str]:
        """Return the component's flags that can be validated, as a mapping from name to value.

        Flags from `spec.extraFlags` are left out. Flags whose value comes from an environment variable are
        also left out.
        """
        declaration = self.manifest.component
        extra_flags = declaration.spec.extra_flags if declaration else {}
        return {
            name: text
            for name, text in (self.settings or {}).items()
            if name not in extra_flags and "$(" not in text and not text.startswith("$")
        }

    def at_flag(self, name: str) -> Location:
        """Return the file and line where the flag `name` is set, or where the flag would have to be added."""
        return self.settings_manifest.at(*self.settings_path, FLAG_STEP, name)

    def volume_at(self, mount_path: str) -> Json | None:
        """Return the volume that the container mounts exactly at `mount_path`, or None."""
        names = [
            mount.get("name")
            for mount in self._mounts()
            if str(mount.get("mountPath")).rstrip("/") == mount_path
        ]
        return next(
            (volume for _, volume in self.template.spec_items("volumes") if volume.get("name") in names), None
        )

    def mount_containing(self, file: str) -> Json | None:
        """Return the container's volume mount that contains the path `file`, or None.

        If several mounts contain the path, return the one with the longest mount path.
        """
        containing = [
            mount
            for mount in self._mounts()
            if f"{file}/".startswith(str(mount.get("mountPath")).rstrip("/") + "/")
        ]
        return max(containing, key=lambda mount: len(str(mount.get("mountPath"))), default=None)

    def _mounts(self) -> list[Json]:
        return [mount for _, mount in items_of(self.container.get("volumeMounts"))]


@dataclass(frozen=True)
class DeclaredComponents:
    """All the MindCluster components that a set of manifests declares."""

    found: tuple[DeclaredComponent, ...]

    @classmethod
    def among(cls, manifests: Iterable[Manifest]) -> Self:
        """Find the components in `manifests`."""
        parts = [
            manifest
            for manifest in manifests
            if manifest.key.kind in _COMPONENT_KINDS and manifest.compute_cached(_belongs_to_component)
        ]
        configs = [manifest for manifest in parts if scheduler_conf_of(manifest) is not None]
        return cls(
            tuple(
                component
                for manifest in parts
                for component in manifest.compute_cached(_components_in, configs)
            )
        )

    def of(self, program: ComponentProgram) -> list[DeclaredComponent]:
        """Return the components that run `program`."""
        return [component for component in self.found if component.program is program]

    def release_of(self, program: ComponentProgram) -> Release | None:
        """Return the release of `program`, or None unless all its components declare the same release."""
        releases = {component.release for component in self.of(program)}
        return releases.pop() if len(releases) == 1 else None

    def plugins_for(self, chip_type: str) -> list[DeclaredComponent]:
        """Return the device plugins that run on nodes with chips of `chip_type`.

        A plugin whose node selector names no chip type is included for every chip type.
        """
        return [plugin for plugin in self.of(vendor.DEVICE_PLUGIN) if plugin.chip_type in (None, chip_type)]

    @property
    def rank_table_dir(self) -> str | None:
        """The host folder to which the Ascend Operator writes RankTables.

        The value is None if the repository declares no Ascend Operator with a host folder for RankTables.
        """
        for operator in self.of(vendor.OPERATOR):
            path = dig(operator.volume_at(rank_table.ROOT), "hostPath", "path")
            if isinstance(path, str):
                return path.rstrip("/")
        return None


def scheduler_conf_of(manifest: Manifest) -> str | None:
    """Return the text of Volcano's scheduler configuration from a ConfigMap.

    Return None if `manifest` is not the ConfigMap that contains this configuration.
    """
    text = dig(manifest.body, "data", scheduler_conf.KEY) if manifest.key.group_kind == CONFIG_MAP else None
    return text if isinstance(text, str) else None


def parse_command_line(container: Json, binary: str, known: tuple[Flag, ...] = ()) -> CommandLine | None:
    """Return the parsed command line with which `container` runs the program `binary`.

    Return None if the container does not run that program.
    """

    def takes_value(name: str) -> bool:
        return any(not isinstance(flag.default, bool) for flag in flags.definitions(known, name))

    return CommandLine.of(_argv_of(container), binary, takes_value)


def _argv_of(container: Json) -> list[str]:
    parts = (container.get("command"), container.get("args"))
    return [str(word) for part in parts if isinstance(part, list) for word in part]


def _belongs_to_component(manifest: Manifest) -> bool:
    return scheduler_conf_of(manifest) is not None or bool(_components_in(manifest, []))


def _components_in(manifest: Manifest, scheduler_configs: list[Manifest]) -> list[DeclaredComponent]:
    workload = DeclaredWorkload.of(manifest) if manifest.key.group_kind in (DEPLOYMENT, DAEMON_SET) else None
    if workload is None:
        return []
    return [
        component
        for template in workload.templates
        for component in _components_in_template(template, scheduler_configs)
    ]


def _components_in_template(
    template: PodTemplate, scheduler_configs: list[Manifest]
) -> Iterator[DeclaredComponent]:
    manifest = template.manifest
    for index, (path, container) in enumerate(template.spec_items("containers")):
        program = _program_of(template, container, is_first=index == 0)
        if program is None:
            continue
        line = parse_command_line(container, program.binary, program.flags)
        settings_path: FieldPath
        if program is vendor.VOLCANO:
            namespace = manifest.key.namespace
            config = next((config for config in scheduler_configs if config.key.namespace == namespace), None)
            settings = scheduler_conf.init_params(scheduler_conf_of(config) or "") if config else None
            settings_path = ("data", scheduler_conf.KEY)
            yield DeclaredComponent(
                program, template, container, line, settings, config or manifest, settings_path
            )
        else:
            settings_path = (*template.path, *path, "args" if container.get("args") else "command")
            yield DeclaredComponent(
                program, template, container, line, line.values if line else None, manifest, settings_path
            )


def _program_of(template: PodTemplate, container: Json, *, is_first: bool) -> ComponentProgram | None:
    """Return the MindCluster program that a container runs, if any."""
    if vendor.PLUGIN_POD.items() <= template.labels.items():
        return vendor.DEVICE_PLUGIN if is_first else None
    image, command = str(container.get("image")), " ".join(_argv_of(container))
    for program in vendor.PROGRAMS.values():
        # The device plugins of other vendors can have a binary of the same name.
        is_ascend = program is not vendor.DEVICE_PLUGIN or "ascend" in image + template.manifest.key.name
        if program.binary in command and is_ascend and parse_command_line(container, program.binary):
            return program
    return vendor.VOLCANO if f"/{vendor.VOLCANO.binary}:" in image else None
