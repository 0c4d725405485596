"""What a Slurm cluster tells of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.core.objects import Key
from reconciler.targets.slurm.formats.conf_file import Files
from reconciler.targets.slurm.items import Values

RUNNING = ("RUNNING", "SUSPENDED")


class Node(NamedTuple):
    states: tuple[str, ...]  # such as IDLE and DRAIN
    reason: str = ""


class Job(NamedTuple):
    id: str  # as squeue shows it: 7, 7_2 or 7+1. To scontrol, a task's bare number may mean its whole array
    number: int
    name: str
    user: str
    account: str
    qos: str
    partitions: tuple[str, ...]
    state: str
    reason: str
    nodes: tuple[str, ...]
    priority: int
    requeueable: bool


class Factors(NamedTuple):
    """The weighted parts of a waiting job's priority in one partition."""

    job: int
    partition: str
    priority: int
    parts: Mapping[str, int]
    tres: str


class Association(NamedTuple):
    cluster: str
    account: str
    user: str
    partition: str
    values: Values


@dataclass(frozen=True)
class Database:
    """What slurmdbd holds."""

    items: Mapping[Key, Values] = field(default_factory=dict)  # those of this cluster
    associations: Sequence[Association] = ()  # of every cluster


@dataclass(frozen=True)
class Controller:
    """What slurmctld holds."""

    config: Values  # by key, in lower case. It is what was last read, which may not be what is in force
    partitions: Mapping[str, Values]
    nodes: Mapping[str, Node]
    jobs: Sequence[Job]

    @property
    def cluster(self) -> str:
        return self.config["clustername"].lower()

    @property
    def booted(self) -> str:
        return self.config["boot_time"]

    @property
    def has_loaded_the_files(self) -> bool:
        return self.config.get("hash_val", "Match") == "Match"

    @property
    def has_database(self) -> bool:
        return self.config.get("accountingstoragetype") == "accounting_storage/slurmdbd"


@dataclass(frozen=True)
class Live:
    files: Files
    controller: Controller
    database: Database | None  # None where there is none, or nothing calls for it
    scripts: Mapping[str, Values]  # by phase: the texts by their numbers. Absent where there is no wrapper
    rejected: str = ""  # a text of our file that slurmctld did not survive
