"""What `status` shows of Slurm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.core.objects import Json
from reconciler.core.wording import join_with_and
from reconciler.desired.model import revision_name
from reconciler.targets.slurm.drains.decision import is_ours
from reconciler.targets.slurm.formats import hostlist
from reconciler.targets.slurm.items import Values
from reconciler.targets.slurm.live_state import Controller, Factors, Job, Node
from reconciler.targets.slurm.stored_formats import SlurmInventory
from reconciler.targets.target import TextLine, TextTable

_MOST_JOBS, _LONGEST_NAME = 40, 24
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
    controller: Controller
    factors: Sequence[Factors]
    awaiting_restart: Sequence[str]  # settings that it shows, and does not heed
    inventory: SlurmInventory | None

    @property
    def queue(self) -> list[Job]:
        """Those that wait come first, in the order of their priority."""
        return sorted(
            self.controller.jobs, key=lambda job: (job.state != "PENDING", -job.priority, job.number)
        )

    @property
    def weights(self) -> dict[str, str]:
        found = {name: self.controller.config.get(f"priorityweight{key}") for name, key in _WEIGHTS.items()}
        return {name: value for name, value in found.items() if value and value not in ("0", "(null)")}

    def factors_by_job(self) -> dict[int, list[Factors]]:
        found: dict[int, list[Factors]] = {}
        for each in self.factors:
            found.setdefault(each.job, []).append(each)
        return found


def slurm_text(status: SlurmStatus) -> Iterator[TextLine | TextTable]:
    controller, stored = status.controller, status.inventory
    yield [(f"Slurm {controller.cluster}", "bold"), f": {controller.config.get('slurm_version', '')}"]
    for last in (
        each for each in (stored.history[-1:] if stored and stored.with_kubernetes else ()) if each.message
    ):
        ended = f"  its last sync, of {revision_name(last.revision, last.uncommitted)}, is {last.result}"
        yield [(ended.replace("is failed", "failed"), "bold yellow"), f": {last.message}"]
    if status.awaiting_restart:
        yield [
            (
                f"  not in force until slurmctld is restarted: {join_with_and(status.awaiting_restart)}",
                "bold yellow",
            )
        ]
    yield TextTable(
        [
            ["partition", "state", "tier", "time limit", "nodes", "", "jobs"],
            *(_partition_row(name, each, controller) for name, each in controller.partitions.items()),
        ]
    )
    for name, node in controller.nodes.items():
        if node.reason:
            yield [("⊘ ", "bold yellow"), f"{name} is {_state(node)}: {node.reason}"]
    yield []
    yield from _queue_text(status)


def _partition_row(name: str, values: Values, controller: Controller) -> list[str]:
    states = Counter(_state(controller.nodes[each]) for each in _nodes(values) if each in controller.nodes)
    jobs = Counter(each.state.lower() for each in controller.jobs if name in each.partitions)
    return [
        name + " (default)" * (values.get("Default") == "YES"),
        values.get("State", "").lower(),
        values.get("PriorityTier", ""),
        values.get("MaxTime", "").lower(),
        hostlist.compressed(_nodes(values)),
        *(", ".join(f"{number} {what}" for what, number in sorted(each.items())) for each in (states, jobs)),
    ]


def _queue_text(status: SlurmStatus) -> Iterator[TextLine | TextTable]:
    queue, factors = status.queue, status.factors_by_job()
    if not queue:
        yield ["The queue is empty."]
    used = [name for name in _WEIGHTS if name in status.weights]
    used += [name for name in ("site", "nice") if any(each.parts[name] for each in status.factors)]
    rows = [["job", "name", "user", "account", "partition", "state", "priority", *map(str.lower, used), ""]]
    for job in queue[:_MOST_JOBS]:
        ranks: Sequence[Factors | None] = factors.get(job.number, [])
        for each in ranks or [None]:
            parts: dict[str, object] = {**each.parts, "tres": each.tres} if each else {}
            rows.append(
                [
                    job.id,
                    " ".join(job.name.split())[:_LONGEST_NAME],
                    job.user,
                    " ".join(job.account.split()),
                    each.partition if each else ",".join(job.partitions),
                    job.state.lower(),
                    str(each.priority if each else job.priority),
                    *(str(parts.get(name, "")) for name in used),
                    hostlist.compressed(job.nodes) or job.reason,
                ]
            )
    if queue:
        yield TextTable(rows)
    if len(queue) > _MOST_JOBS:
        yield [(f"and {len(queue) - _MOST_JOBS} more, which -o json has", "dim")]
    if status.weights:
        yield [("weights: " + ", ".join(f"{k.lower()} {v}" for k, v in status.weights.items()), "dim")]


def slurm_json(status: SlurmStatus) -> Json:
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
                "state": each.get("State"),
                "default": each.get("Default") == "YES",
                "priorityTier": int(each.get("PriorityTier", 0)),
                "maxTime": each.get("MaxTime"),
                "nodes": _nodes(each),
            }
            for name, each in controller.partitions.items()
        ],
        "nodes": [
            {"name": name, "states": node.states, "reason": node.reason or None, "drainedByUs": is_ours(node)}
            for name, node in controller.nodes.items()
        ],
        "queue": [
            job._asdict()
            | {
                "factors": [
                    {
                        "partition": each.partition,
                        "priority": each.priority,
                        "weighted": {**each.parts, "tres": each.tres},
                    }
                    for each in factors.get(job.number, ())
                ]
            }
            for job in status.queue
        ],
    }


def _nodes(partition: Values) -> list[str]:
    return hostlist.expanded(partition.get("Nodes", "").replace("(null)", ""))


def _state(node: Node) -> str:
    busy = node.states[0] in ("ALLOCATED", "MIXED")
    return ("draining" if busy else "drained") if "DRAIN" in node.states else node.states[0].lower()
