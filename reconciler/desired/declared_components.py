"""MindCluster's components among a repository's objects, whether our kinds rendered them or not."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from reconciler.api.documents import Manifest
from reconciler.ascend import components as vendor
from reconciler.ascend import flags, labels, rank_table, scheduler_conf
from reconciler.ascend.command_line import CommandLine
from reconciler.ascend.components import Program
from reconciler.ascend.flags import Release, Value
from reconciler.core.findings import Location
from reconciler.core.objects import CONFIG_MAP, DAEMON_SET, DEPLOYMENT, FieldPath, Json, dig, items_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

FLAG = "<flag>"  # in a field's path, before the name of a flag inside its text

_PARTS = {kind for _, kind in (CONFIG_MAP, DEPLOYMENT, DAEMON_SET)}


@dataclass(frozen=True)
class Installed:
    program: Program
    template: PodTemplate
    container: Json
    line: CommandLine | None
    settings: Mapping[str, str] | None  # None where they cannot be seen, as in a script of the image
    holder: Manifest  # of the settings
    settings_path: FieldPath

    @property
    def manifest(self) -> Manifest:
        return self.template.manifest

    @property
    def release(self) -> Release | None:
        """An image's tag does not tell: the vendor's source has stale ones."""
        return self.manifest.component.spec.release if self.manifest.component else None

    @property
    def chip_type(self) -> str | None:
        accelerator = self.template.node_selector.get(labels.ACCELERATOR)
        return accelerator.removeprefix("huawei-") if accelerator else None

    def value(self, name: str) -> Value | None:
        """What a flag comes to. None if that cannot be told."""
        known = flags.definitions(self.program.flags, name, self.release)
        if self.settings is None or not known:
            return None
        return known[-1].read(self.settings[name]) if name in self.settings else known[-1].default

    def at(self, flag: str) -> Location:
        return self.holder.at(*self.settings_path, FLAG, flag)

    def volume_at(self, mount_path: str) -> Json | None:
        mounts = (each for _, each in items_of(self.container.get("volumeMounts")))
        names = [each.get("name") for each in mounts if str(each.get("mountPath")).rstrip("/") == mount_path]
        return next(
            (volume for _, volume in self.template.listed("volumes") if volume.get("name") in names), None
        )

    def mount_holding(self, file: str) -> Json | None:
        mounts = (each for _, each in items_of(self.container.get("volumeMounts")))
        holding = [
            each for each in mounts if f"{file}/".startswith(str(each.get("mountPath")).rstrip("/") + "/")
        ]
        return max(holding, key=lambda each: len(str(each.get("mountPath"))), default=None)


@dataclass(frozen=True)
class Components:
    found: tuple[Installed, ...]

    @classmethod
    def among(cls, manifests: Iterable[Manifest]) -> Self:
        parts = [each for each in manifests if each.key.kind in _PARTS and each.derived(_is_part)]
        confs = [each for each in parts if scheduler_conf_of(each) is not None]
        return cls(tuple(each for manifest in parts for each in manifest.derived(_all_installed, confs)))

    def of(self, program: Program) -> list[Installed]:
        return [each for each in self.found if each.program is program]

    def plugins_for(self, chip_type: str) -> list[Installed]:
        return [each for each in self.of(vendor.DEVICE_PLUGIN) if each.chip_type in (None, chip_type)]

    @property
    def rank_table_dir(self) -> str | None:
        """The host folder that the Operator writes to, if the repository says."""
        paths = (
            dig(each.volume_at(rank_table.ROOT), "hostPath", "path") for each in self.of(vendor.OPERATOR)
        )
        return next((path.rstrip("/") for path in paths if isinstance(path, str)), None)


def scheduler_conf_of(manifest: Manifest) -> str | None:
    text = dig(manifest.body, "data", scheduler_conf.KEY) if manifest.key.group_kind == CONFIG_MAP else None
    return text if isinstance(text, str) else None


def argv_of(container: Json) -> list[str]:
    parts = (container.get("command"), container.get("args"))
    return [str(word) for part in parts if isinstance(part, list) for word in part]


def command_line(container: Json, binary: str, known: tuple[flags.Flag, ...] = ()) -> CommandLine | None:
    def takes_value(name: str) -> bool:
        return any(not isinstance(flag.default, bool) for flag in flags.definitions(known, name))

    return CommandLine.of(argv_of(container), binary, takes_value)


def _is_part(manifest: Manifest) -> bool:
    return scheduler_conf_of(manifest) is not None or any(_installed(manifest, []))


def _all_installed(manifest: Manifest, confs: list[Manifest]) -> list[Installed]:
    return list(_installed(manifest, confs))


def _installed(manifest: Manifest, confs: list[Manifest]) -> Iterator[Installed]:
    workload = DeclaredWorkload.of(manifest) if manifest.key.group_kind in (DEPLOYMENT, DAEMON_SET) else None
    for template in workload.templates if workload else ():
        for index, (path, container) in enumerate(template.listed("containers")):
            if not (program := _program(template, container, first=index == 0)):
                continue
            line = command_line(container, program.binary, program.flags)
            if program is vendor.VOLCANO:
                conf = next((each for each in confs if each.key.namespace == manifest.key.namespace), None)
                params = scheduler_conf.init_params(scheduler_conf_of(conf) or "") if conf else None
                yield Installed(
                    program, template, container, line, params, conf or manifest, ("data", scheduler_conf.KEY)
                )
            else:
                at = (*template.path, *path, "args" if container.get("args") else "command")
                yield Installed(
                    program, template, container, line, line.values if line else None, manifest, at
                )


def _program(template: PodTemplate, container: Json, *, first: bool) -> Program | None:
    if vendor.PLUGIN_POD.items() <= template.labels.items():
        return vendor.DEVICE_PLUGIN if first else None
    image, text = str(container.get("image")), " ".join(argv_of(container))
    for program in vendor.PROGRAMS.values():
        # Other makers' device plugins can have the same name.
        plausible = program is not vendor.DEVICE_PLUGIN or "ascend" in image + template.manifest.key.name
        if program.binary in text and plausible and command_line(container, program.binary):
            return program
    return vendor.VOLCANO if f"/{vendor.VOLCANO.binary}:" in image else None
