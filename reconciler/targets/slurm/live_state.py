"""The live state of a Slurm cluster, as read from its files, slurmctld and slurmdbd."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.core.objects import Key
from reconciler.targets.slurm.formats.conf_file import ConfFiles
from reconciler.targets.slurm.items import ACCOUNT, USER, Values
from reconciler.targets.slurm.items import key as item_key

RUNNING_STATES = ("RUNNING", "SUSPENDED")


class SlurmNode(NamedTuple):
    """The state of a Slurm node, from the output of `scontrol show node`."""

    states: tuple[str, ...]  # such as IDLE and DRAIN
    reason: str = ""
    since: float = 0  # when the reason was set, by the controller's clock

    @property
    def is_in_service(self) -> bool:
        return not self.is_closed and "DOWN" not in self.states

    @property
    def is_closed(self) -> bool:
        """Whether no job can start until somebody says so. A node that is only DOWN may return by itself."""
        return "DRAIN" in self.states or "FAIL" in self.states

    @property
    def has_jobs(self) -> bool:
        return not {"ALLOCATED", "MIXED", "COMPLETING"}.isdisjoint(self.states)

    @property
    def state_text(self) -> str:
        """The state as `sinfo` names it."""
        if "DRAIN" in self.states:
            return "draining" if self.has_jobs else "drained"
        return "failed" if "FAIL" in self.states else self.states[0].lower()


class SlurmJob(NamedTuple):
    """A job in Slurm's queue, from the output of `squeue`."""

    # Such as 7, 7_2 or 7+1. Use it in commands: for scontrol, a task's `number` may mean the whole array.
    id: str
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

    @property
    def requeue_id(self) -> str:
        """The id by which the job is requeued. All components of a heterogeneous job have the same."""
        return self.id.partition("+")[0]


@dataclass(frozen=True)
class JobRequest:
    """The least that a pending job needs in order to start. Amounts are by resource, with memory in MiB."""

    job: SlurmJob
    nodes: int
    totals: Mapping[str, int]
    per_node: Mapping[str, int]
    constraint: str  # the features that its nodes must have
    required_nodes: frozenset[str]
    excluded_nodes: frozenset[str]
    time_limit: str | None  # None if the job takes whatever time its partition allows
    may_lack_time_limit: bool  # `time_limit` might be only the partition's MaxTime

    @property
    def shape(self) -> Hashable:
        """A value that is equal for jobs that need the same nodes and resources."""
        amounts = tuple(self.totals.items()), tuple(self.per_node.items())
        return self.nodes, amounts, self.constraint, self.required_nodes, self.excluded_nodes


class NodeResources(NamedTuple):
    """What a node offers to jobs. Amounts are by resource, with memory in MiB."""

    amounts: Mapping[str, int]
    features: frozenset[str]


class PriorityFactors(NamedTuple):
    """A pending job's priority in one partition, and the part that comes from each factor, such as age."""

    job: int
    partition: str
    priority: int
    parts: Mapping[str, int]
    tres: str


class SlurmAssociation(NamedTuple):
    """An association in slurmdbd: the record of an account, or of a user in an account, on one cluster."""

    cluster: str
    account: str
    user: str
    partition: str
    values: Values

    @property
    def key(self) -> Key:
        """The key of this association's user. For an association without a user, the key of the account."""
        return item_key(USER, self.user, self.account) if self.user else item_key(ACCOUNT, self.account)


@dataclass(frozen=True)
class AccountingDatabase:
    """The QOS, accounts and users that slurmdbd stores."""

    items: Mapping[Key, Values] = field(default_factory=dict)  # of this cluster only
    associations: Sequence[SlurmAssociation] = ()  # of every cluster
    default_accounts: Mapping[str, str] = field(default_factory=dict)  # by user; of this cluster only


@dataclass(frozen=True)
class ControllerState:
    """The settings, partitions, nodes and jobs that slurmctld reports."""

    # By key, in lower case. These are the values that were last read, which might not be in effect yet.
    config: Values
    partitions: Mapping[str, Values]
    nodes: Mapping[str, SlurmNode]
    jobs: Sequence[SlurmJob]

    @property
    def cluster(self) -> str:
        return self.config["clustername"].lower()

    @property
    def boot_time(self) -> str:
        return self.config["boot_time"]

    @property
    def version(self) -> tuple[int, ...]:
        """The year and the month of Slurm's release, such as (22, 5). Empty if the version is unknown."""
        return tuple(map(int, re.findall(r"[0-9]+", self.config.get("slurm_version", ""))[:2]))

    @property
    def reconfigure_starts_anew(self) -> bool:
        """Whether `scontrol reconfigure` executes slurmctld again, which activates every setting in git."""
        return self.version >= (23, 11)

    @property
    def has_loaded_files(self) -> bool:
        """Whether the configuration files on disk are the ones that slurmctld last loaded."""
        return self.config.get("hash_val", "Match") == "Match"

    @property
    def has_database(self) -> bool:
        return self.config.get("accountingstoragetype") == "accounting_storage/slurmdbd"


@dataclass(frozen=True)
class LiveSlurm:
    """The live state of a Slurm cluster, which the planner compares with git."""

    files: ConfFiles
    controller: ControllerState
    database: AccountingDatabase | None  # None if there is no slurmdbd, or the plan does not need it
    scripts: Mapping[str, Values]  # for each phase that has a wrapper: the scripts' texts, by number
    rejected: str = ""  # the text of an earlier managed file that made slurmctld stop
