"""Reads slurm.conf and asks slurmctld. It uses text output, since 22.05 has JSON for little of it."""

import posixpath
import re
import secrets
import shlex
from collections.abc import Iterator

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats import conf_file, hostlist
from reconciler.targets.slurm.formats.conf_file import Files, Line
from reconciler.targets.slurm.live_state import Controller, Factors, Job, Node

_DEEPEST = 10
_JOB_FIELDS = (
    *("JobArrayID", "JobID", "UserName", "Account", "QOS", "Partition", "State", "Reason", "NodeList"),
    *("PriorityLong", "Requeue", "BatchFlag", "Name"),
)
_FACTORS = {
    "age": "A",
    "association": "B",
    "fairshare": "F",
    "jobSize": "J",
    "partition": "P",
    "qos": "Q",
    "site": "S",
    "nice": "N",
}


async def read_files(shell: Shell) -> Files:
    site, halves, text = shell.site, (list[Line](), list[Line]()), None

    async def follow(path: str, depth: int) -> None:
        nonlocal text
        if depth > _DEEPEST or (path == site.file and text is not None):
            raise Failure("slurm-conflict", f"{site.place(path)} is included more than once; include it once")
        content = await shell.do(f"read {site.place(path)}", f"cat {shlex.quote(path)}")
        if path == site.file:
            text = content
            return
        for line in conf_file.lines_of(site.place(path), content):
            if line.included is None:
                halves[text is not None].append(line)
                continue
            cluster = conf_file.settings([*halves[0], *halves[1]]).get("clustername", ("",))[0].lower()
            named = posixpath.join(posixpath.dirname(site.conf), line.included.replace("%c", cluster))
            await follow(posixpath.normpath(named), depth + 1)

    await follow(site.conf, 0)
    if text is None:
        fix = f"make that file, add the line `Include {site.file}`, and run: scontrol reconfigure"
        raise Failure("slurm", f"{site.place(site.conf)} does not include {site.file}; {fix}")
    return Files(*halves, site.place(site.file), text)


async def read_controller(shell: Shell) -> Controller:
    mark = f"x{secrets.token_hex(8)}"  # users choose the names of jobs, line breaks and all
    answers = await shell.ask(
        "scontrol show config",
        "scontrol --all --oneliner show partition",
        "scontrol --all show node",
        "squeue --all --noheader --Format=" + ",".join(f"{each}:0{mark}" for each in _JOB_FIELDS),
        until_failure=True,
    )
    if answers[-1].code:
        raise Failure(
            "unreachable", f"slurmctld on {shell} does not answer: {unquoted(answers[-1].complaint)}"
        )
    config, partitions, nodes, jobs = (each.out for each in answers)
    return Controller(
        config_of(config), dict(_partitions(partitions)), dict(_nodes(nodes)), list(_jobs(jobs, mark))
    )


async def read_factors(shell: Shell) -> list[Factors]:
    """Of the jobs that wait. There are none unless the multifactor plugin runs."""
    columns = "|".join(f"%{each}" for each in ("i", "r", "Y", "T", *_FACTORS.values()))
    [answer] = await shell.ask(f"sprio --noheader --format={shlex.quote(columns)}")
    rows = [] if answer.code else [each.split("|") for each in answer.out.splitlines()]
    return [
        Factors(int(job), partition, int(priority), dict(zip(_FACTORS, map(int, numbers), strict=True)), tres)
        for job, partition, priority, tres, *numbers in (
            each for each in rows if len(each) == len(_FACTORS) + 4
        )
    ]


def config_of(text: str) -> dict[str, str]:
    """From 24.05 a prolog is shown as `Prolog[0]`."""
    rows = re.findall(r"^(\w+)(?:\[0\])? += ?(.*)$", text, re.MULTILINE)
    return {name.lower(): value.strip() for name, value in reversed(rows)}


def unquoted(complaint: str) -> str:
    """Slurm quotes the rest of a line that it cannot parse, and slurm.conf may hold a password."""
    return re.sub(r'(?<=\d): ".*?("(?=;|$)|$)', "", complaint)


def _partitions(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for row in (each for each in text.splitlines() if each.startswith("PartitionName=")):
        values = dict(each.partition("=")[::2] for each in row.split())
        yield values.pop("PartitionName"), values


def _nodes(text: str) -> Iterator[tuple[str, Node]]:
    for record in re.split(r"^NodeName=", text, flags=re.MULTILINE)[1:]:
        state = re.search(r"^ +State=(\S+)", record, re.MULTILINE)
        reason = re.search(r"^ +Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$", record, re.MULTILINE)
        yield (
            record.split()[0],
            Node(tuple(state[1].split("+")) if state else ("",), reason[1] if reason else ""),
        )


def _jobs(text: str, mark: str) -> Iterator[Job]:
    cells, width = text.split(mark)[:-1], len(_JOB_FIELDS)
    for at in range(0, len(cells), width):
        shown, number, user, account, qos, partitions, state, reason, nodes, priority, *batch, name = (
            "" if each == "(null)" else each for each in cells[at : at + width]
        )
        yield Job(
            shown.strip(),
            int(number),
            name,
            user,
            account,
            qos,
            tuple(partitions.split(",")),
            state,
            reason,
            tuple(hostlist.expanded(nodes)),
            int(priority),
            "0" not in batch,
        )
