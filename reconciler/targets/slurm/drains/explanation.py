"""Builds what `explain` shows for a Slurm node or job."""

from collections.abc import Iterator

from reconciler.remediation.explanation import DecisionChain, Explanation
from reconciler.targets.slurm import items
from reconciler.targets.slurm.drains.causes import DrainCause, is_drained_by_us
from reconciler.targets.slurm.drains.limits import is_waiting_to_run
from reconciler.targets.slurm.drains.state import DrainState
from reconciler.targets.slurm.formats import hostlist
from reconciler.targets.slurm.live_state import RUNNING_STATES, SlurmJob
from reconciler.targets.slurm.stored_formats import Requeue

_MAX_RECORDS = 20  # only the most recent are shown
_REPORTS = {"fault": "a health report", "held": "a hold", "maintenance": "git", "planned": "planned work"}


def explain(state: DrainState, text: str) -> Explanation | None:
    """Explain the node or the job that `text` names, such as `a4-0` or `job/7`, or return None."""
    kind, _, name = text.rpartition("/")
    kind = kind.lower().removesuffix("s")
    if kind in ("", "no", "node") and name in state.controller.nodes:
        return _explain_node(state, name)
    return _explain_job(state, name) if kind in ("", "job") else None


def describe_job(state: DrainState, job: SlurmJob) -> str:
    """Say what happens to a job that is on a node with a cause for a drain."""
    if job.state not in RUNNING_STATES:
        return f"the job is {job.state.lower()}"
    change = state.change_of(items.JOB, job.requeue_id)
    if change is None:
        return "the job runs until it finishes"
    if change.result == "skipped":
        return change.reason
    return "the job is requeued by `reconciler run`, or by the next `reconciler sync`"


def _explain_node(state: DrainState, name: str) -> Explanation:
    node, causes = state.controller.nodes[name], state.causes.get(name, [])
    summary = f"{node.state_text} in Slurm" + (f" ({node.reason})" if node.reason else "")
    change = state.change_of(items.NODE, name)
    if not (node.is_in_service or is_drained_by_us(node)):
        summary += "; the reconciler did not take it out of service, and does not return it to service"
    elif change and not causes:
        summary += f"; {change.reason}" + (
            "; the next sync undrains it" if change.result == "planned" else ""
        )
    elif is_drained_by_us(node) and not causes:
        awaited = "a report shows that it is healthy" if is_drained_by_us(node, "fault") else "it responds"
        summary += f"; it stays drained until {awaited}"
    elif not causes:
        summary += "; there is no reason to drain it"
    chains = [_requeue_chain(state, record) for record in state.requeues if record.node == name][
        -_MAX_RECORDS:
    ]
    chains += (_drain_chain(state, name, cause) for cause in causes)
    if causes:
        chains += (_job_chain(state, job) for job in state.jobs_by_node.get(name, ()))
    return Explanation(f"node/{name}", summary, (), chains)


def _explain_job(state: DrainState, name: str) -> Explanation | None:
    def is_named(job_id: str) -> bool:  # the number of an array or of a heterogeneous job names all its parts
        return job_id == name or job_id.startswith((f"{name}_", f"{name}+"))

    jobs = [job for job in state.controller.jobs if is_named(job.id)]
    records = [record for record in state.requeues if is_named(record.job)]
    if not (jobs or records):
        return None
    chains = [_requeue_chain(state, record) for record in records[-_MAX_RECORDS:]]
    chains += (_job_chain(state, job) for job in jobs[:_MAX_RECORDS] if job.nodes)
    summary = "; ".join(dict.fromkeys(map(_job_state, jobs))) or "no longer in the queue"
    return Explanation(f"job/{name}", summary, (), chains)


def _job_state(job: SlurmJob) -> str:
    detail = f"on {hostlist.compress(job.nodes)}" if job.nodes else f"({job.reason})"
    return f"{job.state.lower()} {detail}"


def _drain_chain(state: DrainState, name: str, cause: DrainCause) -> DecisionChain:
    jobs = "requeue its jobs" if cause.requeues else "let its jobs finish"
    return DecisionChain(
        subject=f"Slurm node {name}",
        at=None,
        report=_REPORTS[cause.kind],
        level=cause.text,
        policy=cause.source or "none",
        decision=f"drain the node, and {jobs}",
        outcome=state.why_not_drained(name) or "drained: no job is left, and none can start",
    )


def _causes_of(state: DrainState, job: SlurmJob) -> Iterator[DrainCause]:
    return (cause for node in job.nodes for cause in state.causes.get(node, ()))


def _job_chain(state: DrainState, job: SlurmJob) -> DecisionChain:
    subject = f"Slurm job {job.id} of user {job.user} on {hostlist.compress(job.nodes)}"
    cause = min(_causes_of(state, job), key=lambda cause: not cause.requeues, default=None)
    if cause is None:
        effect = (
            "would requeue the job" if job.requeueable else "would leave the job, which cannot be requeued"
        )
        decision = "do not requeue: there is no reason to move the job"
        return DecisionChain(
            subject, None, "none", "no fault", "none", decision, f"a fault or a hold {effect}"
        )
    decision = "requeue the job" if cause.requeues else "do not requeue: the job's chips still work"
    policy = cause.source or "none"
    return DecisionChain(
        subject, None, _REPORTS[cause.kind], cause.text, policy, decision, describe_job(state, job)
    )


def _requeue_chain(state: DrainState, record: Requeue) -> DecisionChain:
    jobs = [job for job in state.controller.jobs if job.requeue_id == record.job]
    if jobs:
        outcome = f"the job is now {_job_state(jobs[0])}"
    elif is_waiting_to_run(record.job, state.controller):
        outcome = "the job is now pending"
    else:
        outcome = "the job is no longer in the queue"
    subject = f"Slurm job {record.job} of user {record.user} on {record.node}"
    return DecisionChain(
        subject, record.at, "the node's drain", record.cause, "none", "requeue the job", outcome
    )
