"""The Slurm section of `status`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from reconciler.core.objects import Json
from reconciler.core.wording import join_with_and
from reconciler.desired.model import revision_name
from reconciler.state.ledger import Isolation
from reconciler.targets.slurm.drains.causes import is_drained_by_us
from reconciler.targets.slurm.drains.state import describe_jobs, jobs_by_node, undrained_nodes
from reconciler.targets.slurm.formats import hostlist
from reconciler.targets.slurm.items import Values
from reconciler.targets.slurm.live_state import ControllerState, PriorityFactors, SlurmJob
from reconciler.targets.slurm.stored_formats import SlurmInventory
from reconciler.targets.target import TextLine, TextTable

_MAX_JOBS = 40
_MAX_NAME_LENGTH = 24
# For each priority factor: the end of the name of its PriorityWeight setting.
_WEIGHTS = {
    "age": "age",
    "association": "assoc",
    "fairshare": "fairshare",
    "jobSize": "jobsize",
    "partition": "partition",
    "qos": "qos",
    "tres": "tres",
}


@dataclass(frozen=True)
class SlurmStatus:
    """The data that `status` shows for a Slurm cluster."""

    controller: ControllerState
    factors: Sequence[PriorityFactors]
    awaiting_restart: Sequence[str]  # the settings that slurmctld has read, but does not use yet
    inventory: SlurmInventory | None
    holds: Sequence[Isolation] = ()  # those that the Slurm controller stores

    @cached_property
    def jobs_by_node(self) -> dict[str, list[SlurmJob]]:
        return jobs_by_node(self.controller)

    @cached_property
    def undrained_nodes(self) -> set[str]:
        return undrained_nodes(self.controller)

    @property
    def queue(self) -> list[SlurmJob]:
        """The jobs in display order: pending jobs first, and then all other jobs.

        In each of the two groups, the job with the highest priority comes first.
        """
        return sorted(
            self.controller.jobs, key=lambda job: (job.state != "PENDING", -job.priority, job.number)
        )

    @property
    def weights(self) -> dict[str, str]:
        """The weight of each priority factor, such as age. Unset and zero weights are left out."""
        weights = {name: self.controller.config.get(f"priorityweight{key}") for name, key in _WEIGHTS.items()}
        return {name: value for name, value in weights.items() if value and value not in ("0", "(null)")}

    def factors_by_job(self) -> dict[int, list[PriorityFactors]]:
        """Return the priority factors by job number. A job has one entry for each requested partition."""
        by_job: dict[int, list[PriorityFactors]] = {}
        for factors in self.factors:
            by_job.setdefault(factors.job, []).append(factors)
        return by_job


def slurm_text(status: SlurmStatus) -> Iterator[TextLine | TextTable]:
    """Yield the lines and tables that show the partitions, the unavailable nodes and the queue."""
    controller, stored = status.controller, status.inventory
    yield [(f"Slurm {controller.cluster}", "bold"), f": {controller.config.get('slurm_version', '')}"]
    if stored and stored.with_kubernetes and stored.history and stored.history[-1].message:
        last = stored.history[-1]
        result = "failed" if last.result == "failed" else f"is {last.result}"
        revision = revision_name(last.revision, last.uncommitted)
        yield [
            (f"  the last sync of Slurm (revision {revision}) {result}", "bold yellow"),
            f": {last.message}",
        ]
    if status.awaiting_restart:
        yield [
            (
                "  these settings are not in effect until slurmctld is restarted: "
                f"{join_with_and(status.awaiting_restart)}",
                "bold yellow",
            )
        ]
    yield TextTable(
        [
            ["partition", "state", "tier", "time limit", "nodes", "", "jobs"],
            *(_partition_row(name, values, controller) for name, values in controller.partitions.items()),
        ]
    )
    for name, node in controller.nodes.items():
        if node.reason:
            jobs = status.jobs_by_node.get(name)
            remaining = f"; it still has {describe_jobs(jobs)}" if jobs else ""
            yield [("⊘ ", "bold yellow"), f"{name} is {node.state_text}: {node.reason}{remaining}"]
    for hold in status.holds:
        yield [("⊘ ", "bold yellow"), f"{hold.location} is held: {hold.reason}"]
    yield []
    yield from _queue_text(status)


def _partition_row(name: str, values: Values, controller: ControllerState) -> list[str]:
    states = Counter(
        controller.nodes[node].state_text for node in _partition_nodes(values) if node in controller.nodes
    )
    jobs = Counter(job.state.lower() for job in controller.jobs if name in job.partitions)
    return [
        f"{name} (default)" if values.get("Default") == "YES" else name,
        values.get("State", "").lower(),
        values.get("PriorityTier", ""),
        values.get("MaxTime", "").lower(),
        hostlist.compress(_partition_nodes(values)),
        _format_counts(states),
        _format_counts(jobs),
    ]


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{number} {state}" for state, number in sorted(counts.items()))


def _queue_text(status: SlurmStatus) -> Iterator[TextLine | TextTable]:
    queue, factors = status.queue, status.factors_by_job()
    if not queue:
        yield ["The queue is empty."]
    factor_names = [name for name in _WEIGHTS if name in status.weights]
    factor_names += [name for name in ("site", "nice") if any(entry.parts[name] for entry in status.factors)]
    columns = ["job", "name", "user", "account", "partition", "state", "priority"]
    rows = [[*columns, *map(str.lower, factor_names), ""]]
    for job in queue[:_MAX_JOBS]:
        entries: Sequence[PriorityFactors | None] = factors.get(job.number, [])
        for entry in entries or [None]:
            parts: dict[str, object] = {**entry.parts, "tres": entry.tres} if entry else {}
            rows.append(
                [
                    job.id,
                    " ".join(job.name.split())[:_MAX_NAME_LENGTH],
                    job.user,
                    " ".join(job.account.split()),
                    entry.partition if entry else ",".join(job.partitions),
                    job.state.lower(),
                    str(entry.priority if entry else job.priority),
                    *(str(parts.get(name, "")) for name in factor_names),
                    hostlist.compress(job.nodes) or job.reason,
                ]
            )
    if queue:
        yield TextTable(rows)
    if len(queue) > _MAX_JOBS:
        yield [(f"and {len(queue) - _MAX_JOBS} more jobs; use -o json to list all", "dim")]
    if status.weights:
        yield [
            (
                "weights: " + ", ".join(f"{name.lower()} {value}" for name, value in status.weights.items()),
                "dim",
            )
        ]


def slurm_json(status: SlurmStatus) -> Json:
    """Return the value of `slurm` in the output of `status -o json`."""
    controller, factors = status.controller, status.factors_by_job()
    return {
        "cluster": controller.cluster,
        "version": controller.config.get("slurm_version"),
        "revision": status.inventory.revision if status.inventory else None,
        "awaitingRestart": status.awaiting_restart,
        "weights": status.weights,
        "partitions": [
            {
                "name": name,
                "state": values.get("State"),
                "default": values.get("Default") == "YES",
                "priorityTier": int(values.get("PriorityTier", 0)),
                "maxTime": values.get("MaxTime"),
                "nodes": _partition_nodes(values),
            }
            for name, values in controller.partitions.items()
        ],
        "nodes": [
            {
                "name": name,
                "states": node.states,
                "reason": node.reason or None,
                "drainedByUs": is_drained_by_us(node),
                "drained": name not in status.undrained_nodes,
                "jobs": [job.id for job in status.jobs_by_node.get(name, ())],
            }
            for name, node in controller.nodes.items()
        ],
        "holds": [{"node": hold.node, "chip": hold.chip, "reason": hold.reason} for hold in status.holds],
        "queue": [
            job._asdict()
            | {
                "factors": [
                    {
                        "partition": entry.partition,
                        "priority": entry.priority,
                        "weighted": {**entry.parts, "tres": entry.tres},
                    }
                    for entry in factors.get(job.number, ())
                ]
            }
            for job in status.queue
        ],
    }


def _partition_nodes(partition: Values) -> list[str]:
    return hostlist.expand(partition.get("Nodes", "").replace("(null)", ""))
