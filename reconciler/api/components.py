"""The kinds that install MindCluster's components: a base manifest, and what to change in it."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from reconciler.api.models import Declaration, Model
from reconciler.api.value_types import Labels, Scalar, matching
from reconciler.ascend import components as vendor
from reconciler.ascend import flags
from reconciler.ascend.components import Program
from reconciler.ascend.flags import Flag, Release, Value
from reconciler.ascend.scheduler_conf import PLUGIN

Version = Annotated[str, matching(flags.VERSION, 40, "write a MindCluster release, such as v7.3.0")]
Image = Annotated[str, matching(r"[!-~]+", 512, "write an image, such as registry.example.com/noded:v7.3.0")]
HostPath = Annotated[str, matching(r"(/[^/\x00-\x1f]+)+/?", 1024, "write an absolute path")]
FlagName = Annotated[str, matching(r"[A-Za-z][\w.-]*", 100, "write the flag's name with no dashes before it")]
Untyped = dict[FlagName, Scalar]


class Flags(BaseModel):
    """Types are checked here. Ranges depend on the version, and are a rule's to check."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def _typed(program: Program) -> type[Flags]:
    def field(name: str) -> tuple[Any, Any]:
        variants = flags.definitions(program.flags, name)
        latest = variants[-1]
        bounds = {"minimum": latest.low, "maximum": latest.high and max(each.high or 0 for each in variants)}
        return type(latest.default) | None, Field(
            None,
            alias=name,
            description=" ".join(map(_described, variants)),
            json_schema_extra={key: bound for key, bound in bounds.items() if bound is not None},
        )

    fields: dict[str, Any] = {flag.name.replace("-", "_"): field(flag.name) for flag in program.flags}
    return create_model(f"{program.kind}Flags", __base__=Flags, **fields)


def _described(flag: Flag) -> str:
    since = " from v{}.{}".format(*flag.since) if flag.since != Flag._field_defaults["since"] else ""
    before = " before v{}.{}".format(*flag.before) if flag.before != Flag._field_defaults["before"] else ""
    return f"{flag.allowed.capitalize()}{since}{before}; by default {flags.written(flag.default) or 'empty'}."


if TYPE_CHECKING:
    _PluginFlags = Flags
    _OperatorFlags = Flags
    _ClusterDFlags = Flags
    _NodeDFlags = Flags
    _VolcanoFlags = Flags
else:
    _PluginFlags, _OperatorFlags, _ClusterDFlags, _NodeDFlags, _VolcanoFlags = map(
        _typed, (vendor.DEVICE_PLUGIN, vendor.OPERATOR, vendor.CLUSTERD, vendor.NODED, vendor.VOLCANO)
    )


class ComponentSpec(Model):
    version: Version
    manifest: str | None = None
    image: Image | None = None
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: list[str] | None = None
    node_selector: Labels | None = None
    tolerations: list[dict[str, Any]] | None = None
    affinity: dict[str, Any] | None = None
    resources: dict[str, Any] | None = None
    flags: Flags = Flags()
    extra_flags: Untyped = {}

    @model_validator(mode="after")
    def _each_flag_once(self) -> Self:
        if twice := sorted(self.typed_flags.keys() & self.extra_flags.keys()):
            raise ValueError(f"{twice[0]} is in both flags and extraFlags; keep one")
        return self

    @property
    def release(self) -> Release:
        return flags.release_of(self.version)

    @property
    def typed_flags(self) -> dict[str, Value]:
        return self.flags.model_dump(by_alias=True, exclude_none=True)

    @property
    def settings(self) -> dict[str, str]:
        return {name: flags.written(value) for name, value in (self.typed_flags | self.extra_flags).items()}


class Component(Declaration):
    spec: ComponentSpec

    @property
    def program(self) -> Program:
        return vendor.PROGRAMS[self.kind]


class DevicePluginSpec(ComponentSpec):
    chip_type: Literal["Ascend910", "Ascend310P", "Ascend310"] | None = None
    flags: _PluginFlags = _PluginFlags()

    @model_validator(mode="after")
    def _one_base(self) -> Self:
        if self.chip_type and self.manifest:
            raise ValueError("remove chipType: the manifest says which nodes it is for")
        return self


class AscendOperatorSpec(ComponentSpec):
    rank_table_dir: HostPath | None = None
    flags: _OperatorFlags = _OperatorFlags()


class ClusterDSpec(ComponentSpec):
    flags: _ClusterDFlags = _ClusterDFlags()


class NodeDSpec(ComponentSpec):
    flags: _NodeDFlags = _NodeDFlags()


class VolcanoSpec(ComponentSpec):
    manifest: str
    controller_image: Image | None = None
    plugin: (
        Annotated[str, matching(PLUGIN.pattern, 100, "write the library's name: volcano-npu_…")] | None
    ) = None
    flags: _VolcanoFlags = _VolcanoFlags()
    scheduler_flags: Untyped = {}
    controller_flags: Untyped = {}


class DevicePlugin(Component):
    spec: DevicePluginSpec


class AscendOperator(Component):
    spec: AscendOperatorSpec


class ClusterD(Component):
    spec: ClusterDSpec


class NodeD(Component):
    spec: NodeDSpec


class Volcano(Component):
    spec: VolcanoSpec
