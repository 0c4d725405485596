"""The kinds that install MindCluster's components, such as DevicePlugin and Volcano.

Each kind starts from a base manifest, which is built in or comes from the vendor. The fields in the kind's
`spec` are changes to the base manifest.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from reconciler.api.models import Declaration, StrictModel
from reconciler.api.rollout import Rollout
from reconciler.api.value_types import Labels, Scalar, pattern_validator
from reconciler.ascend import components as vendor
from reconciler.ascend import flags
from reconciler.ascend.components import ComponentProgram
from reconciler.ascend.flags import Flag, FlagValue
from reconciler.ascend.releases import Release
from reconciler.ascend.scheduler_conf import PLUGIN

Version = Annotated[
    str,
    pattern_validator(flags.VERSION, 40, "not a valid version; write a MindCluster release, such as v7.3.0"),
]
Image = Annotated[
    str,
    pattern_validator(
        r"[!-~]+", 512, "not a valid image; write a name such as registry.example.com/noded:v7.3.0"
    ),
]
HostPath = Annotated[
    str, pattern_validator(r"(/[^/\x00-\x1f]+)+/?", 1024, "not a valid host path; write an absolute path")
]
FlagName = Annotated[
    str,
    pattern_validator(
        r"[A-Za-z][\w.-]*", 100, "not a valid flag name; write the name with no dashes at the start"
    ),
]
UncheckedFlags = dict[FlagName, Scalar]


class Flags(BaseModel):
    """A component's command-line flags.

    The schema checks only the type of each value. A validation rule checks the range, because the range
    depends on the component's version.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def _flags_model(program: ComponentProgram) -> type[Flags]:
    """Create a model that has one optional, typed field for each flag of a component."""

    def field(name: str) -> tuple[Any, Any]:
        variants = flags.definitions(program.flags, name)
        latest = variants[-1]
        bounds = {
            "minimum": latest.low,
            "maximum": latest.high and max(variant.high or 0 for variant in variants),
        }
        return type(latest.default) | None, Field(
            None,
            alias=name,
            description=" ".join(map(_describe_flag, variants)),
            json_schema_extra={key: bound for key, bound in bounds.items() if bound is not None},
        )

    fields: dict[str, Any] = {flag.name.replace("-", "_"): field(flag.name) for flag in program.flags}
    return create_model(f"{program.kind}Flags", __base__=Flags, **fields)


def _describe_flag(flag: Flag) -> str:
    """Return a flag's description for the JSON Schema: the valid values, releases and default."""
    since = " from v{}.{}".format(*flag.since) if flag.since != Flag._field_defaults["since"] else ""
    before = " before v{}.{}".format(*flag.before) if flag.before != Flag._field_defaults["before"] else ""
    releases = f" (in releases{since}{before})" if since or before else ""
    return f"{flag.allowed.capitalize()}{releases}. Default: {flags.format_value(flag.default) or 'empty'}."


if TYPE_CHECKING:  # mypy cannot use a class that is created at run time as a type
    _PluginFlags = Flags
    _OperatorFlags = Flags
    _ClusterDFlags = Flags
    _NodeDFlags = Flags
    _VolcanoFlags = Flags
else:
    _PluginFlags = _flags_model(vendor.DEVICE_PLUGIN)
    _OperatorFlags = _flags_model(vendor.OPERATOR)
    _ClusterDFlags = _flags_model(vendor.CLUSTERD)
    _NodeDFlags = _flags_model(vendor.NODED)
    _VolcanoFlags = _flags_model(vendor.VOLCANO)


class ComponentSpec(StrictModel):
    """The fields that all components have."""

    version: Version = Field(
        description=(
            "The MindCluster release, such as v7.3.0. The release decides which flags and flag values are "
            "valid."
        )
    )
    manifest: str | None = Field(
        default=None,
        description=(
            "The path of the vendor's manifest for this component, relative to the root of the git "
            "repository. Default: a manifest that is built into the reconciler."
        ),
    )
    image: Image | None = Field(
        default=None, description="The container image. Default: the image in the base manifest."
    )
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = Field(
        default=None,
        description=(
            "The container's imagePullPolicy. This value replaces the imagePullPolicy in the component's "
            "base manifest."
        ),
    )
    image_pull_secrets: list[str] | None = Field(
        default=None,
        description=(
            "The names of the Secrets for pulling the image. These names replace the imagePullSecrets in the "
            "component's base manifest."
        ),
    )
    node_selector: Labels | None = Field(
        default=None,
        description="Node labels that are added to the nodeSelector in the component's base manifest.",
    )
    tolerations: list[dict[str, Any]] | None = Field(
        default=None,
        description="Tolerations that are added to the tolerations in the component's base manifest.",
    )
    affinity: dict[str, Any] | None = Field(
        default=None,
        description=(
            "The pod's affinity. Each section that is set here, such as nodeAffinity, replaces the same "
            "section in the component's base manifest."
        ),
    )
    resources: dict[str, Any] | None = Field(
        default=None,
        description=(
            "The container's resource requests and limits. These values replace the requests and limits in "
            "the component's base manifest."
        ),
    )
    flags: Flags = Flags()
    extra_flags: UncheckedFlags = Field(
        default={},
        description=(
            "Flags that are passed to the component without validation. Use this field for a flag or a "
            "value that the reconciler does not know yet."
        ),
    )

    @model_validator(mode="after")
    def _check_no_duplicate_flags(self) -> Self:
        if duplicates := sorted(self.typed_flags.keys() & self.extra_flags.keys()):
            raise ValueError(
                f"{duplicates[0]} is set in both flags and extraFlags; keep the flag in only one field"
            )
        return self

    @property
    def release(self) -> Release:
        """The major and minor number of `version`."""
        return flags.release_of(self.version)

    @property
    def typed_flags(self) -> dict[str, FlagValue]:
        """A mapping from the command-line name of each flag that is set in `flags` to the flag's value."""
        return self.flags.model_dump(by_alias=True, exclude_none=True)

    @property
    def settings(self) -> dict[str, str]:
        """All flags in `flags` and `extraFlags`, with their values as command-line text."""
        return {
            name: flags.format_value(value) for name, value in (self.typed_flags | self.extra_flags).items()
        }


class Component(Declaration):
    """The base class of the kinds that install a MindCluster component."""

    spec: ComponentSpec

    @property
    def program(self) -> ComponentProgram:
        return vendor.PROGRAMS[self.kind]


class NodeComponentSpec(ComponentSpec):
    """The fields of a component that runs on every node, as a DaemonSet."""

    rollout: Rollout | None = Field(
        default=None,
        description=(
            "Makes the reconciler replace the pods a few nodes at a time, and stop at a node whose chips or "
            "health report do not come back. Default: the DaemonSet's own updateStrategy."
        ),
    )


class DevicePluginSpec(NodeComponentSpec):
    """The version and settings of the Ascend Device Plugin."""

    chip_type: Literal["Ascend910", "Ascend310P", "Ascend310", "npu"] | None = Field(
        default=None,
        description=(
            "The type of chip that this DevicePlugin manages. Default: every chip type that appears in a "
            "NodePool and is not managed by another DevicePlugin."
        ),
    )
    flags: _PluginFlags = _PluginFlags()

    @model_validator(mode="after")
    def _check_chip_type_or_manifest(self) -> Self:
        if self.chip_type and self.manifest:
            raise ValueError(
                "`chipType` cannot be used with `manifest`, because the manifest file already selects the "
                "nodes; remove chipType"
            )
        return self


class AscendOperatorSpec(ComponentSpec):
    """The version and settings of the Ascend Operator."""

    rank_table_dir: HostPath | None = Field(default=None, description="The host folder for RankTable files.")
    flags: _OperatorFlags = _OperatorFlags()


class ClusterDSpec(ComponentSpec):
    """The version and settings of ClusterD."""

    flags: _ClusterDFlags = _ClusterDFlags()


class NodeDSpec(NodeComponentSpec):
    """The version and settings of NodeD."""

    flags: _NodeDFlags = _NodeDFlags()


class VolcanoSpec(ComponentSpec):
    """The version and settings of Volcano.

    The fields `image` and `resources` apply only to Volcano's scheduler.
    """

    manifest: str = Field(
        description="The path of the vendor's Volcano manifest, relative to the root of the git repository."
    )
    controller_image: Image | None = Field(
        default=None, description="The image of Volcano's controller manager."
    )
    plugin: (
        Annotated[
            str,
            pattern_validator(
                PLUGIN.pattern,
                100,
                "not a valid plugin name; write a name such as volcano-npu_v7.3.0_linux-aarch64",
            ),
        ]
        | None
    ) = Field(
        default=None,
        description="The name of the Ascend plugin library, such as volcano-npu_v7.3.0_linux-aarch64.",
    )
    flags: _VolcanoFlags = _VolcanoFlags()
    scheduler_flags: UncheckedFlags = Field(
        default={},
        description=(
            "Command-line flags of Volcano's scheduler. The reconciler does not validate these flags."
        ),
    )
    controller_flags: UncheckedFlags = Field(
        default={},
        description=(
            "Command-line flags of Volcano's controller manager. The reconciler does not validate these "
            "flags."
        ),
    )


class DevicePlugin(Component):
    """Installs the Ascend Device Plugin, which offers a node's chips to pods and reports chip health."""

    spec: DevicePluginSpec


class AscendOperator(Component):
    """Installs the Ascend Operator, which runs AscendJobs (acjobs) and writes RankTables."""

    spec: AscendOperatorSpec


class ClusterD(Component):
    """Installs ClusterD, which collects the health reports of all nodes for Volcano."""

    spec: ClusterDSpec


class NodeD(Component):
    """Installs NodeD, which reports hardware faults of a whole node."""

    spec: NodeDSpec


class Volcano(Component):
    """Installs the Volcano scheduler with the Ascend plugin, from the vendor's manifest."""

    spec: VolcanoSpec
