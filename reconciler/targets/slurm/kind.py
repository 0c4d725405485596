"""`SlurmCluster`. It has the fields of Vertex AI's `slurmSpec`, each in either spelling."""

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

MOST_SCRIPTS, LONGEST_SCRIPT, MOST_ITEMS = 100, 256 * 1024, 10_000
_LONGEST_VALUE = 4000


@dataclass(frozen=True)
class As:
    """Marks a field that Slurm has: its key there, and its form."""

    key: str
    form: value_formats.Form


def _text(form: value_formats.Form, *, no: str = "", yes: str = "") -> BeforeValidator:
    """Keeps what was written, once the form takes it. YAML reads OFF, NO and YES as booleans."""

    def check(value: Any) -> str | None:
        if isinstance(value, bool):
            value = (yes if value else no) or "?"
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            value = ",".join(value)
        elif isinstance(value, dict):
            value = ",".join(f"{kind}={amount}" for kind, amount in value.items())
        if value is None or (
            value == "" and form is not value_formats.enforcement
        ):  # as Vertex leaves one unset
            return None
        if len(text := str(value)) > _LONGEST_VALUE:
            raise ValueError(f"write at most {_LONGEST_VALUE} characters")
        form(text)
        return text

    return BeforeValidator(check)


def _name(form: value_formats.Form) -> AfterValidator:
    return AfterValidator(lambda text: form(text) and text)


def _partition_id(text: str) -> str:
    if text.upper() == "DEFAULT":
        raise ValueError("Slurm keeps the name DEFAULT for itself; choose another")
    return value_formats.name(text)


def _user_name(text: str) -> str:
    if value_formats.name(text) != text.lower():
        raise ValueError("Slurm keeps the names of users in lower case; write it so")
    return text


def _script(text: str) -> str:
    if len(text) > LONGEST_SCRIPT:
        raise ValueError(f"a script has at most {LONGEST_SCRIPT // 1024} KiB; have it call a file")
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("this is no text; write the script itself")
    return text


def _both_spellings(schema: Json) -> None:
    properties = schema["properties"]
    properties |= {to_snake(key): each for key, each in properties.items()}
    if either := [key for key in schema.get("required", ()) if to_snake(key) != key]:
        schema["required"] = [key for key in schema["required"] if key not in either]
        schema["allOf"] = [{"anyOf": [{"required": [key]}, {"required": [to_snake(key)]}]} for key in either]


_LOOSE = WithJsonSchema({"type": ["string", "integer", "boolean", "array", "object", "null"]})
Value = Annotated[str | None, _LOOSE]
Entity = Annotated[str, _name(value_formats.name)]
Scripts = Annotated[list[Annotated[str, AfterValidator(_script)]], Field(max_length=MOST_SCRIPTS)]


def _field(key: str, form: value_formats.Form, **booleans: str) -> Any:
    """A default of None, which carries its validator and its mark."""
    field: Any = Field(default=None)
    field.metadata += [_text(form, **booleans), As(key, form)]
    return field


class Part(StrictModel):
    model_config = ConfigDict(validate_by_name=True, json_schema_extra=_both_spellings)

    @model_validator(mode="before")
    @classmethod
    def _one_spelling(cls, given: Any) -> Any:
        for field in cls.model_fields if isinstance(given, dict) else ():
            if field != to_camel(field) and field in given and to_camel(field) in given:
                raise ValueError(f"it has both {field} and {to_camel(field)}; keep one")
        return given

    @classmethod
    def marks(cls) -> Iterator[tuple[str, As]]:
        for name, field in cls.model_fields.items():
            yield from ((name, each) for each in field.metadata if isinstance(each, As))


class Partition(Part):
    id: Annotated[str, AfterValidator(_partition_id)]
    node_pool_ids: list[Name]
    default: bool = False
    priority_tier: Value = _field("PriorityTier", value_formats.tier)
    priority_job_factor: Value = _field("PriorityJobFactor", value_formats.tier)
    max_time: Value = _field("MaxTime", value_formats.time_limit)
    default_time: Value = _field("DefaultTime", value_formats.time_limit)
    preempt_mode: Value = _field("PreemptMode", value_formats.own_preempt_mode, no="OFF")
    over_subscribe: Value = _field("OverSubscribe", value_formats.over_subscribe, no="NO", yes="YES")
    allow_accounts: Value = _field("AllowAccounts", value_formats.names)
    qos: Value = _field("QOS", value_formats.lower_name)
    state: Value = _field("State", value_formats.partition_state)
    config: dict[str, str] = {}  # Vertex's alone


class Accounting(Part):
    accounting_storage_enforce: Value = _field("AccountingStorageEnforce", value_formats.enforcement)


class Scheduling(Part):
    priority_type: Value = _field("PriorityType", value_formats.priority_type)
    priority_weight_age: Value = _field("PriorityWeightAge", value_formats.weight)
    priority_weight_assoc: Value = _field("PriorityWeightAssoc", value_formats.weight)
    priority_weight_fairshare: Value = _field("PriorityWeightFairshare", value_formats.weight)
    priority_weight_job_size: Value = _field("PriorityWeightJobSize", value_formats.weight)
    priority_weight_partition: Value = _field("PriorityWeightPartition", value_formats.weight)
    priority_weight_qos: Value = _field("PriorityWeightQOS", value_formats.weight)
    priority_weight_tres: Value = _field("PriorityWeightTRES", value_formats.tres_weights)
    preempt_type: Value = _field("PreemptType", value_formats.preempt_type)
    preempt_mode: Value = _field("PreemptMode", value_formats.preempt_mode, no="OFF")
    preempt_exempt_time: Value = _field("PreemptExemptTime", value_formats.exempt_time)


class Limits(Part):
    max_wall: Value = _field("MaxWall", value_formats.time_limit)
    grp_tres: Value = _field("GrpTRES", value_formats.tres_limits)


class Qos(Limits):
    name: Entity
    priority: Value = _field("Priority", value_formats.weight)
    preempt: Value = _field("Preempt", value_formats.names)
    max_jobs_per_user: Value = _field("MaxJobsPerUser", value_formats.count)
    max_tres_per_user: Value = _field("MaxTRESPerUser", value_formats.tres_limits)


class Association(Limits):
    fairshare: Value = _field("Fairshare", value_formats.fairshare)
    max_jobs: Value = _field("MaxJobs", value_formats.count)
    qos: Value = _field("QOS", value_formats.names)
    default_qos: Value = _field("DefaultQOS", value_formats.lower_name)


class Account(Association):
    name: Entity
    parent: Value = _field("Parent", value_formats.lower_name)
    description: Value = _field("Description", value_formats.prose)
    organization: Value = _field("Organization", value_formats.prose)


class User(Association):
    name: Annotated[str, AfterValidator(_user_name)]
    accounts: Annotated[list[Entity], Field(min_length=1, max_length=100)]  # the first is the default


class SlurmClusterSpec(Part):
    platform: Literal["vertex"] | None = None
    partitions: Annotated[list[Partition], Field(max_length=MOST_ITEMS)] = []
    default_partition_id: str | None = None
    login_node_pool_id: Name | None = None
    home_directory_storage: str | None = None
    accounting: Accounting = Field(default_factory=Accounting)
    scheduling: Scheduling = Field(default_factory=Scheduling)
    prolog_bash_scripts: Scripts = []
    epilog_bash_scripts: Scripts = []
    qos: Annotated[list[Qos], Field(max_length=MOST_ITEMS)] = []
    accounts: Annotated[list[Account], Field(max_length=MOST_ITEMS)] = []
    users: Annotated[list[User], Field(max_length=MOST_ITEMS)] = []
    # Vertex's alone. They are carried through, since an update there replaces each whole.
    config: dict[str, str] = {}
    node_sets: list[dict[str, Any]] = []


class SlurmCluster(Declaration):
    spec: SlurmClusterSpec
