"""Defines the kind `SlurmCluster`, which declares the configuration of a Slurm cluster in git.

The fields of a `SlurmCluster` are modeled on Vertex AI's `slurmSpec`. Each field name can be written in
snake_case or in camelCase.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel, to_snake

from reconciler.api.models import Declaration, StrictModel
from reconciler.api.value_types import Name
from reconciler.core.objects import Json
from reconciler.targets.slurm.formats import value_formats

MAX_SCRIPTS = 100
MAX_SCRIPT_LENGTH = 256 * 1024
MAX_ITEMS = 10_000
_MAX_VALUE_LENGTH = 4000


@dataclass(frozen=True)
class SlurmKey:
    """Slurm's name for a SlurmCluster field, and the function that normalizes the field's value."""

    name: str
    normalize: value_formats.Normalizer


def _text_validator(normalize: value_formats.Normalizer, *, no: str = "", yes: str = "") -> BeforeValidator:
    """Return a validator that converts a YAML value to text, and checks that Slurm would accept the text.

    The text is not normalized. YAML reads the words OFF, NO and YES as booleans, so the validator converts
    False to the argument `no`, and True to the argument `yes`.
    """

    def validate(value: Any) -> str | None:
        if isinstance(value, bool):
            value = (yes if value else no) or "?"  # no format accepts "?"
        elif isinstance(value, list) and all(isinstance(element, str) for element in value):
            value = ",".join(value)
        elif isinstance(value, dict):
            value = ",".join(f"{kind}={amount}" for kind, amount in value.items())
        # Vertex writes an empty string for a field that is not set.
        if value is None or (value == "" and normalize is not value_formats.enforcement):
            return None
        text = str(value)
        if len(text) > _MAX_VALUE_LENGTH:
            raise ValueError(f"the value is too long; use at most {_MAX_VALUE_LENGTH} characters")
        normalize(text)
        return text

    return BeforeValidator(validate)


def _check_partition_id(text: str) -> str:
    if text.upper() == "DEFAULT":
        raise ValueError("Slurm reserves the partition name DEFAULT; choose another name")
    return value_formats.name(text)


def _check_user_name(text: str) -> str:
    if value_formats.name(text) != text.lower():
        raise ValueError("Slurm stores user names in lower case; write the name in lower case")
    return text


def _check_script(text: str) -> str:
    if len(text) > MAX_SCRIPT_LENGTH:
        limit = MAX_SCRIPT_LENGTH // 1024
        raise ValueError(
            f"the script is larger than {limit} KiB; put the code in a file on the nodes, "
            "and call that file from the script"
        )
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("the script contains a NUL character or invalid Unicode; use only plain text")
    return text


def _allow_snake_case(schema: Json) -> None:
    """Change a model's JSON Schema to accept each field name in snake_case as well as in camelCase."""
    properties = schema["properties"]
    properties |= {to_snake(key): field_schema for key, field_schema in properties.items()}
    if either := [key for key in schema.get("required", ()) if to_snake(key) != key]:
        schema["required"] = [key for key in schema["required"] if key not in either]
        schema["allOf"] = [{"anyOf": [{"required": [key]}, {"required": [to_snake(key)]}]} for key in either]


_ACCEPTED_TYPES = WithJsonSchema({"type": ["string", "integer", "boolean", "array", "object", "null"]})
Value = Annotated[str | None, _ACCEPTED_TYPES]
SlurmName = Annotated[str, AfterValidator(value_formats.name)]
Scripts = Annotated[list[Annotated[str, AfterValidator(_check_script)]], Field(max_length=MAX_SCRIPTS)]

_TIME = 'Write the time in minutes, or as "HH:MM:SS", "DAYS-HH:MM:SS" or UNLIMITED.'


def _field(key: str, normalize: value_formats.Normalizer, description: str, **booleans: str) -> Any:
    """Return an optional pydantic field for the Slurm setting that is named `key`.

    `booleans` gives the words that a YAML boolean stands for in this field, such as `no="OFF"`.
    """
    field: Any = Field(default=None, description=f"{description} In Slurm: {key}.")
    field.metadata += [_text_validator(normalize, **booleans), SlurmKey(key, normalize)]
    return field


def _weight_field(key: str, factor: str) -> Any:
    return _field(key, value_formats.weight, f"The weight of {factor} in a job's priority.")


class SlurmModel(StrictModel):
    """The base class of the models in a SlurmCluster. Field names can be in snake_case or in camelCase."""

    model_config = ConfigDict(validate_by_name=True, json_schema_extra=_allow_snake_case)

    @model_validator(mode="before")
    @classmethod
    def _reject_both_spellings(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for field in cls.model_fields:
                if field != to_camel(field) and field in given and to_camel(field) in given:
                    raise ValueError(f"both {field} and {to_camel(field)} are set; keep only one")
        return given

    @classmethod
    def slurm_keys(cls) -> Iterator[tuple[str, SlurmKey]]:
        """Yield the name and the `SlurmKey` of each model field that corresponds to a Slurm setting."""
        for name, field in cls.model_fields.items():
            yield from ((name, entry) for entry in field.metadata if isinstance(entry, SlurmKey))


class Partition(SlurmModel):
    """A Slurm partition: a queue of jobs that run on the nodes of some NodePools."""

    id: Annotated[str, AfterValidator(_check_partition_id)] = Field(description="The partition's name.")
    node_pool_ids: list[Name] = Field(description="The NodePools whose nodes are in the partition.")
    default: bool = Field(
        default=False,
        description="Whether this is the default partition, for jobs that do not request a partition.",
    )
    priority_tier: Value = _field(
        "PriorityTier", value_formats.tier, "Jobs in a partition with a higher tier are scheduled first."
    )
    priority_job_factor: Value = _field(
        "PriorityJobFactor",
        value_formats.tier,
        "A higher value gives the jobs in this partition a higher priority.",
    )
    max_time: Value = _field(
        "MaxTime", value_formats.time_limit, f"The longest time that a job is allowed to run. {_TIME}"
    )
    default_time: Value = _field(
        "DefaultTime",
        value_formats.time_limit,
        f"The time limit of a job that does not set its own limit. {_TIME}",
    )
    preempt_mode: Value = _field(
        "PreemptMode",
        value_formats.partition_preempt_mode,
        "What happens to a preempted job of this partition: OFF, CANCEL, REQUEUE or SUSPEND.",
        no="OFF",
    )
    over_subscribe: Value = _field(
        "OverSubscribe",
        value_formats.over_subscribe,
        "Whether jobs can share resources: NO, EXCLUSIVE, YES or FORCE. "
        "YES and FORCE can have a maximum number of jobs, as in FORCE:2.",
        no="NO",
        yes="YES",
    )
    allow_accounts: Value = _field(
        "AllowAccounts", value_formats.names, "The accounts that are allowed to use the partition."
    )
    qos: Value = _field("QOS", value_formats.lower_name, "The QOS whose limits apply to the partition.")
    state: Value = _field(
        "State",
        value_formats.partition_state,
        "The partition's state: UP (default), DOWN, DRAIN or INACTIVE.",
    )
    config: dict[str, str] = Field(
        default={},
        description="Additional Slurm settings for the partition. Allowed only with `platform: vertex`.",
    )


class Accounting(SlurmModel):
    """The accounting settings of slurm.conf."""

    accounting_storage_enforce: Value = _field(
        "AccountingStorageEnforce",
        value_formats.enforcement,
        "The accounting checks that Slurm enforces on jobs, such as `associations`, "
        "`limits` or `qos`. Before Slurm 23.11, a change needs a restart of slurmctld.",
    )


class Scheduling(SlurmModel):
    """The priority and preemption settings of slurm.conf."""

    priority_type: Value = _field(
        "PriorityType",
        value_formats.priority_type,
        "The priority plugin: priority/basic or priority/multifactor. "
        "Before Slurm 23.11, a change needs a restart of slurmctld.",
    )
    priority_weight_age: Value = _weight_field("PriorityWeightAge", "the waiting time")
    priority_weight_assoc: Value = _weight_field("PriorityWeightAssoc", "the association")
    priority_weight_fairshare: Value = _weight_field("PriorityWeightFairshare", "the fair-share factor")
    priority_weight_job_size: Value = _weight_field("PriorityWeightJobSize", "the job's size")
    priority_weight_partition: Value = _weight_field("PriorityWeightPartition", "the partition")
    priority_weight_qos: Value = _weight_field("PriorityWeightQOS", "the QOS")
    priority_weight_tres: Value = _field(
        "PriorityWeightTRES",
        value_formats.tres_weights,
        "The weight of each requested resource in a job's priority, such as cpu=100,gres/npu=500.",
    )
    preempt_type: Value = _field(
        "PreemptType",
        value_formats.preempt_type,
        "The preemption plugin: preempt/none, preempt/partition_prio or preempt/qos.",
    )
    preempt_mode: Value = _field(
        "PreemptMode",
        value_formats.preempt_mode,
        "What happens to a preempted job: `OFF`, `CANCEL`, `REQUEUE` or `SUSPEND,GANG`. "
        "Before Slurm 23.11, adding or removing GANG needs a restart of slurmctld.",
        no="OFF",
    )
    preempt_exempt_time: Value = _field(
        "PreemptExemptTime", value_formats.exempt_time, "How long a job runs before it can be preempted."
    )


class AccountingLimits(SlurmModel):
    """The limits that can be set on a QOS, on an account and on a user."""

    max_wall: Value = _field(
        "MaxWall", value_formats.time_limit, f"The longest time that a job is allowed to run. {_TIME}"
    )
    grp_tres: Value = _field(
        "GrpTRES",
        value_formats.tres_limits,
        "The limit on the resources of all running jobs together, such as cpu=100,gres/npu=8.",
    )


class Qos(AccountingLimits):
    """A quality of service (QOS): a named set of limits, with a priority."""

    name: SlurmName = Field(description="The name of the QOS.")
    priority: Value = _field("Priority", value_formats.weight, "The priority of jobs that have this QOS.")
    preempt: Value = _field(
        "Preempt",
        value_formats.names,
        "A list of other QOS. Jobs that have this QOS can preempt jobs that have a QOS in the list.",
    )
    max_jobs_per_user: Value = _field(
        "MaxJobsPerUser", value_formats.count, "How many jobs one user can run at the same time."
    )
    max_tres_per_user: Value = _field(
        "MaxTRESPerUser", value_formats.tres_limits, "The limit on the resources of one user's running jobs."
    )


class AssociationSettings(AccountingLimits):
    """The settings that can be set both on an account and on a user."""

    fairshare: Value = _field(
        "Fairshare",
        value_formats.fairshare,
        "The number of shares for fair-share priority. "
        "Write the word `parent` to use the fair-share priority of the parent account.",
    )
    max_jobs: Value = _field("MaxJobs", value_formats.count, "How many jobs a user can run at the same time.")
    qos: Value = _field("QOS", value_formats.names, "The list of QOS that jobs are allowed to use.")
    default_qos: Value = _field(
        "DefaultQOS", value_formats.lower_name, "The QOS of a job that does not request a QOS."
    )


class Account(AssociationSettings):
    """A Slurm account: a group of users to which jobs are charged."""

    name: SlurmName = Field(description="The account's name.")
    parent: Value = _field("Parent", value_formats.lower_name, "The name of the parent account.")
    description: Value = _field(
        "Description", value_formats.free_text, "A one-line description of the account."
    )
    organization: Value = _field(
        "Organization", value_formats.free_text, "The organization that the account belongs to."
    )


class User(AssociationSettings):
    """A Slurm user. The user's limits apply separately in each account that the user belongs to."""

    name: Annotated[str, AfterValidator(_check_user_name)] = Field(
        description="The user's login name, in lower case."
    )
    accounts: Annotated[list[SlurmName], Field(min_length=1, max_length=100)] = Field(
        description="The user's accounts. The first is the default account, "
        "unless the user already has another default account when the user is first declared."
    )


class SlurmClusterSpec(SlurmModel):
    """The partitions, scheduling, scripts and accounts of a Slurm cluster."""

    platform: Literal["vertex"] | None = Field(
        default=None,
        description="Set this field to `vertex` if Vertex AI runs the cluster. "
        "The reconciler validates and renders such a cluster, but never syncs it.",
    )
    partitions: Annotated[list[Partition], Field(max_length=MAX_ITEMS)] = []
    default_partition_id: str | None = Field(
        default=None, description="The default partition, for jobs that do not request a partition."
    )
    login_node_pool_id: Name | None = Field(
        default=None,
        description="The NodePool of the login nodes. This NodePool must not be in any partition.",
    )
    home_directory_storage: str | None = Field(
        default=None, description="The storage for home directories. Only Vertex AI uses it."
    )
    accounting: Accounting = Field(default_factory=Accounting)
    scheduling: Scheduling = Field(default_factory=Scheduling)
    prolog_bash_scripts: Scripts = Field(
        default=[], description="The texts of the scripts that run on a node before each job, in order."
    )
    epilog_bash_scripts: Scripts = Field(
        default=[], description="The texts of the scripts that run on a node after each job, in order."
    )
    qos: Annotated[list[Qos], Field(max_length=MAX_ITEMS)] = []
    accounts: Annotated[list[Account], Field(max_length=MAX_ITEMS)] = []
    users: Annotated[list[User], Field(max_length=MAX_ITEMS)] = []
    # We keep these two fields because an update in Vertex replaces each of them as a whole.
    config: dict[str, str] = Field(
        default={}, description="Additional slurm.conf settings. Allowed only with `platform: vertex`."
    )
    node_sets: list[dict[str, Any]] = Field(
        default=[],
        description="Slurm node sets, which are exported to Vertex AI without validation. "
        "Allowed only with `platform: vertex`.",
    )


class SlurmCluster(Declaration):
    """The part of a Slurm cluster's configuration that is managed from git."""

    spec: SlurmClusterSpec
