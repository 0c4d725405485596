"""Finds the limit that prevents a job from ever starting in a partition, even on an idle cluster."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import hostlist, value_formats
from reconciler.targets.slurm.items import ACCOUNT, PARTITION, QOS, USER, Values
from reconciler.targets.slurm.live_state import JobRequest, LiveSlurm, NodeResources, SlurmJob

ENFORCE_KEY = items.key(items.SETTING, items.ENFORCE)

_ACCOUNT_TREE_SINCE = (23, 2)  # from this release, AllowAccounts covers subaccounts, and needs enforcement


class Obstacle(NamedTuple):
    """A field of a partition, QOS, account, user or setting that prevents a job from starting."""

    key: Key
    field: str
    text: str  # follows the words "job 7"


@dataclass(frozen=True)
class JobLimits:
    """The limits that jobs are subject to, either before or after a sync."""

    values: Mapping[Key, Values]  # of every partition, QOS, account and user, and of `ENFORCE_KEY`
    nodes: Mapping[str, NodeResources]
    live: LiveSlurm

    def obstacle(self, request: JobRequest) -> Obstacle | None:
        """Return why the job can start in none of its partitions, or None if it might start."""
        keys = (items.key(PARTITION, name) for name in request.job.partitions)
        found = [next(self._obstacles(request, key), None) for key in keys]
        return found[0] if all(found) else None

    @cached_property
    def _enforced(self) -> list[str]:
        return self.values[ENFORCE_KEY].get(items.VALUE, "").split(",")

    @cached_property
    def _partition_nodes(self) -> dict[Key, frozenset[str]]:
        return {
            key: frozenset(hostlist.expand(values.get("Nodes", "")))
            for key, values in self.values.items()
            if key.kind == PARTITION
        }

    @cached_property
    def _partition_associations(self) -> dict[tuple[Key, str], Values]:
        """The associations that apply to one partition only. Git cannot declare them."""
        associations = self.live.database.associations if self.live.database else ()
        return {
            (association.key, association.partition): association.values
            for association in associations
            if association.partition and association.cluster == self.live.controller.cluster
        }

    @cached_property
    def _node_obstacles(self) -> dict[object, Obstacle | None]:
        """A cache, because a long queue has many jobs with the same request."""
        return {}

    def _obstacles(self, request: JobRequest, partition: Key) -> Iterator[Obstacle]:
        if partition not in self.values:
            return
        associations = self._associations(request.job, partition)
        yield from self._partition_obstacles(request, partition)
        if (partition, request.shape) not in self._node_obstacles:
            self._node_obstacles[partition, request.shape] = self._node_obstacle(request, partition)
        yield from filter(None, [self._node_obstacles[partition, request.shape]])
        yield from self._access_obstacles(request.job, partition, associations)
        if "limits" in self._enforced:
            yield from _accounting_obstacles(
                request, self._qos_in_order(request.job, partition), associations
            )

    def _qos_flags(self, job: SlurmJob) -> list[str]:
        return self.values.get(items.key(QOS, job.qos), {}).get("Flags", "").split(",")

    def _partition_obstacles(self, request: JobRequest, partition: Key) -> Iterator[Obstacle]:
        values, flags = self.values[partition], self._qos_flags(request.job)
        if values.get("State") in ("DOWN", "INACTIVE"):
            yield Obstacle(partition, "State", f"is in {partition}, which would be {values['State']}")
        if "PartitionTimeLimit" not in flags:
            yield from _time_obstacle(request, partition, "MaxTime", values)
        max_nodes = values.get("MaxNodes", "")
        if max_nodes.isdecimal() and request.nodes > int(max_nodes) and "PartitionMaxNodes" not in flags:
            yield _exceeds(count(request.nodes, "node"), partition, "MaxNodes", max_nodes)

    def _node_obstacle(self, request: JobRequest, partition: Key) -> Obstacle | None:
        """Return why the partition's nodes cannot hold the job, or None if they might."""

        def lacks(needed: str, offered: str) -> Obstacle:
            return Obstacle(partition, "Nodes", f"needs {needed}, but {partition} would {offered}")

        names = self._partition_nodes[partition]
        if missing := request.required_nodes - names:
            return lacks(f"node {hostlist.compress(missing)}", "not include that")
        candidates = names - request.excluded_nodes
        known = [self.nodes[name] for name in candidates if name in self.nodes]
        suitable = [node for node in known if _suits(node, request)]
        unknown = len(candidates) - len(known)  # such as cloud nodes, which might suit any job
        if request.nodes > (total := len(suitable) + unknown):
            offered = f"have {total}" if total == len(names) else f"have {total} that the job can use"
            return lacks(count(request.nodes, "node"), offered)
        for resource, amount in request.totals.items():
            if not unknown and (resource == "cpu" or resource.startswith("gres/")):
                total = sum(node.amounts.get(resource, 0) for node in suitable)
                if amount > total:
                    return lacks(f"{resource}={amount}", f"have {resource}={total}")
        return None

    def _associations(self, job: SlurmJob, partition: Key) -> dict[Key, Values]:
        """Return the job's association, and then those of its account and of the account's ancestors."""
        user = items.key(USER, job.user.lower(), job.account)
        own = self._partition_associations.get((user, partition.name.lower()), self.values.get(user))
        chain = {} if own is None else {user: own}
        account = items.key(ACCOUNT, job.account)
        while account in self.values and account not in chain:
            chain[account] = self.values[account]
            account = items.key(ACCOUNT, chain[account].get("Parent", "root"))
        return chain

    def _access_obstacles(
        self, job: SlurmJob, partition: Key, associations: Mapping[Key, Values]
    ) -> Iterator[Obstacle]:
        is_enforced = "associations" in self._enforced
        has_tree = self.live.controller.version >= _ACCOUNT_TREE_SINCE
        allowed = self.values[partition].get("AllowAccounts", "all")
        accounts = {"all", job.account}
        if has_tree:
            accounts |= {key.name for key in associations if key.kind == ACCOUNT}
        if (is_enforced or not has_tree) and accounts.isdisjoint(allowed.split(",")):
            text = f"uses account {job.account or '(none)'}, but {partition} would allow only {allowed}"
            yield Obstacle(partition, "AllowAccounts", text)
        if is_enforced and self.live.database and not self._has_association(job, associations):
            text = f"belongs to user {job.user}, who has no association for it, and Slurm would require one"
            yield Obstacle(ENFORCE_KEY, items.VALUE, text)
        if "qos" in self._enforced and job.qos:
            for key, values in _first_with("QOS", associations):
                names = values["QOS"].split(",")
                is_relative = any(name.startswith(("+", "-")) for name in names)
                if job.qos not in names and not is_relative:
                    yield Obstacle(
                        key, "QOS", f"uses QOS {job.qos}, but {key} would allow only {values['QOS']}"
                    )

    @cached_property
    def _users(self) -> set[str]:
        keys = (*self.values, *(key for key, _ in self._partition_associations))
        return {key.name for key in keys if key.kind == USER}

    def _has_association(self, job: SlurmJob, associations: Mapping[Key, Values]) -> bool:
        if not job.account:  # the job will get the user's default account
            return job.user.lower() in self._users
        return any(key.kind == USER for key in associations)

    def _qos_in_order(self, job: SlurmJob, partition: Key) -> dict[Key, Values]:
        """Return the partition's QOS and the job's QOS. The one whose limits take precedence comes first."""
        names = [self.values[partition].get("QOS", ""), job.qos]
        if "OverPartQOS" in self._qos_flags(job):
            names.reverse()
        keys = (items.key(QOS, name) for name in names)
        return {key: self.values[key] for key in keys if key in self.values}


def _suits(node: NodeResources, request: JobRequest) -> bool:
    """Return whether the job could use the node. A constraint with counts or brackets is not checked."""
    if any(amount > node.amounts.get(resource, 0) for resource, amount in request.per_node.items()):
        return False
    if re.fullmatch(r"[\w.-]+([&,][\w.-]+)*", request.constraint):
        return node.features.issuperset(re.split("[&,]", request.constraint))
    if re.fullmatch(r"[\w.-]+(\|[\w.-]+)+", request.constraint):
        return not node.features.isdisjoint(request.constraint.split("|"))
    return True


def _accounting_obstacles(
    request: JobRequest, qos: Mapping[Key, Values], associations: Mapping[Key, Values]
) -> Iterator[Obstacle]:
    """Yield the limits in slurmdbd that the job exceeds alone. A QOS's limit replaces an association's."""
    records = {**qos, **associations}
    for key, values in _first_with("MaxWall", records):
        yield from _time_obstacle(request, key, "MaxWall", values)
    field = "MaxJobsPerUser" if _first_with("MaxJobsPerUser", qos) else "MaxJobs"
    for key, values in _first_with(field, records):
        if values[field] == "0":
            yield Obstacle(key, field, f"is subject to {key}, whose {field} would be 0")
    for resource, amount in request.totals.items():
        per_user = _resource_limits(qos, "MaxTRESPerUser", resource)[:1]
        # The GrpTRES of every ancestor applies, and not only that of the nearest one.
        group = _resource_limits(qos, "GrpTRES", resource)[:1]
        group = group or _resource_limits(associations, "GrpTRES", resource)
        unit = "M" if resource == "mem" else ""
        for key, field, limit in (*per_user, *group):
            if amount > limit:
                yield _exceeds(f"{resource}={amount}{unit}", key, field, f"{resource}={limit}{unit}")


def _first_with(field: str, records: Mapping[Key, Values]) -> Sequence[tuple[Key, Values]]:
    return [(key, values) for key, values in records.items() if field in values][:1]


def _resource_limits(records: Mapping[Key, Values], field: str, resource: str) -> list[tuple[Key, str, int]]:
    limits = (
        (key, value_formats.parse_amounts(values.get(field, "")))
        for key, values in records.items()
        if "Relative" not in values.get("Flags", "")  # such a QOS has percentages
    )
    return [(key, field, amounts[resource]) for key, amounts in limits if resource in amounts]


def _time_obstacle(request: JobRequest, key: Key, field: str, values: Values) -> Iterator[Obstacle]:
    needed, limit = request.time_limit, values.get(field, value_formats.UNLIMITED)
    # Few jobs ask for unlimited time, so a job that only seems to is taken to have no limit of its own.
    if needed is None or (request.may_lack_time_limit and needed == value_formats.UNLIMITED):
        return
    if _seconds(needed) > _seconds(limit):
        doubt = " (unless it was submitted without --time)" if request.may_lack_time_limit else ""
        yield _exceeds(f"a time of {needed}{doubt}", key, field, limit)


def _seconds(time_limit: str) -> float:
    seconds = value_formats.parse_seconds(time_limit)
    return math.inf if seconds is None else seconds


def _exceeds(needed: str, key: Key, field: str, limit: str) -> Obstacle:
    return Obstacle(key, field, f"needs {needed}, but the {field} of {key} would be {limit}")
