"""Reads what the pending jobs request, and what the nodes offer.

These queries are larger than those of an ordinary plan, so they run only if a change could affect a job.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats import hostlist, value_formats
from reconciler.targets.slurm.live_state import ControllerState, JobRequest, NodeResources

_UNSET = ("(null)", "N/A")
_MAX_JOBS_IN_COMMAND = 5000  # Linux limits the length of an argument


async def read_job_requests(shell: Shell, controller: ControllerState) -> list[JobRequest]:
    """Return the request of each job that `controller` lists as pending."""
    text = await shell.run_checked("read the pending jobs", "scontrol --all show job")
    requests = list(_parse_requests(text, controller))
    unclear = [str(request.job.number) for request in requests if request.may_lack_time_limit]
    if not (unclear and controller.has_database):
        return requests
    # Only slurmdbd says whether a job has a time limit of its own. It learns of a job some seconds late.
    [result] = await shell.run(
        "sacct --allusers --allocations --noheader --parsable2 --format=JobIDRaw,Timelimit "
        f"--jobs={','.join(unclear[:_MAX_JOBS_IN_COMMAND])}"
    )
    recorded = dict(line.partition("|")[::2] for line in result.out.splitlines())
    return [_with_recorded_limit(request, recorded.get(str(request.job.number))) for request in requests]


async def read_node_resources(shell: Shell) -> dict[str, NodeResources]:
    """Return the resources and the features of each node."""
    text = await shell.run_checked("read the nodes", "scontrol --all show node")
    nodes = {}
    for record in re.split(r"^NodeName=", text, flags=re.MULTILINE)[1:]:
        fields = _parse_fields(record)
        amounts = {"cpu": _number(fields, "CPUEfctv") or _number(fields, "CPUTot")}
        amounts |= {"mem": _number(fields, "RealMemory"), **_parse_gres(fields.get("Gres", ""))}
        features = frozenset(fields.get("AvailableFeatures", "").split(","))
        nodes[record.split()[0]] = NodeResources(amounts, features)
    return nodes


def _parse_requests(text: str, controller: ControllerState) -> Iterator[JobRequest]:
    pending = {str(job.number): job for job in controller.jobs if job.state == "PENDING"}
    for record in re.split(r"^JobId=", text, flags=re.MULTILINE)[1:]:
        # The job's name comes before UserId, and can contain any text.
        fields = _parse_fields(record.partition("\n   UserId=")[2])
        if not fields or not (job := pending.pop(record.partition(" ")[0], None)):
            continue
        with suppress(ValueError):  # a request that cannot be understood gets no warning
            totals = value_formats.parse_amounts(fields.get("ReqTRES") or fields.get("TRES", ""))
            cpus = _number(fields, "MinCPUsNode")
            memory = _mebibytes(fields, "MinMemoryNode") or _mebibytes(fields, "MinMemoryCPU") * cpus
            # NumNodes is not used, because Slurm estimates it from the partition's present nodes.
            tasks_per_node = _number(fields, "NtasksPerN:B:S:C")
            nodes_for_tasks = math.ceil(_number(fields, "NumTasks") / tasks_per_node) if tasks_per_node else 1
            # For a job without a time limit, slurmctld shows the MaxTime of the job's partition.
            max_times = [controller.partitions.get(name, {}).get("MaxTime") for name in job.partitions]
            yield JobRequest(
                job,
                nodes=max(totals.get("node", 1), nodes_for_tasks),
                totals=totals,
                per_node={"cpu": cpus, "mem": memory, **_parse_gres(fields.get("TresPerNode", ""))},
                constraint=fields.get("Features", ""),
                required_nodes=frozenset(hostlist.expand(fields.get("ReqNodeList", ""))),
                excluded_nodes=frozenset(hostlist.expand(fields.get("ExcNodeList", ""))),
                time_limit=value_formats.time_limit(fields.get("TimeMin") or fields.get("TimeLimit", "")),
                may_lack_time_limit="TimeMin" not in fields and fields["TimeLimit"] in max_times,
            )


def _with_recorded_limit(request: JobRequest, recorded: str | None) -> JobRequest:
    if not (recorded and request.may_lack_time_limit):
        return request
    time_limit = None if recorded == "Partition_Limit" else request.time_limit
    return replace(request, time_limit=time_limit, may_lack_time_limit=False)


def _parse_fields(record: str) -> dict[str, str]:
    """Return the `Name=value` words of a record. Free text comes last, so the first value of a name wins."""
    fields = dict(word.partition("=")[::2] for word in reversed(record.split()))
    return {name: value for name, value in fields.items() if value not in _UNSET}


def _number(fields: Mapping[str, str], name: str) -> int:
    digits = re.match(r"[0-9]+", fields.get(name, ""))
    return int(digits[0]) if digits else 0


def _mebibytes(fields: Mapping[str, str], name: str) -> int:
    return value_formats.parse_amounts(f"mem={fields.get(name, 0)}").get("mem", 0)


def _parse_gres(text: str) -> dict[str, int]:
    """Convert generic resources, such as `npu:a2:8(S:0-1)`, to the amounts of gres/npu and gres/npu:a2."""
    amounts: dict[str, int] = {}
    for entry in re.sub(r"\(.*?\)", "", text.lower()).split(","):
        if match := re.fullmatch(r"(?:gres[:/])?(.+?)(?:[:=]([0-9]+))?", entry):
            for name in {match[1], match[1].partition(":")[0]}:
                amounts[f"gres/{name}"] = amounts.get(f"gres/{name}", 0) + int(match[2] or 1)
    return amounts
