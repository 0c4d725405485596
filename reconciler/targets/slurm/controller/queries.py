"""Reads Slurm's configuration files, and reads the current state from slurmctld.

The commands' text output is parsed, because few commands of Slurm 22.05 can print JSON.
"""

import posixpath
import re
import secrets
import shlex
from collections.abc import Iterator

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats import conf_file, hostlist
from reconciler.targets.slurm.formats.conf_file import ConfFiles, ConfLine
from reconciler.targets.slurm.live_state import ControllerState, PriorityFactors, SlurmJob, SlurmNode

_MAX_INCLUDE_DEPTH = 10
_JOB_FIELDS = (
    *("JobArrayID", "JobID", "UserName", "Account", "QOS", "Partition", "State", "Reason", "NodeList"),
    *("PriorityLong", "Requeue", "BatchFlag", "Name"),
)
# For each priority factor: its letter in the format of sprio.
_FACTOR_LETTERS = {
    "age": "A",
    "association": "B",
    "fairshare": "F",
    "jobSize": "J",
    "partition": "P",
    "qos": "Q",
    "site": "S",
    "nice": "N",
}


class UnreadableConfiguration(Failure):
    """Raised when Slurm's commands cannot parse slurm.conf or a file that it includes."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__("unreachable", message)
        self.cause = cause  # the error that scontrol printed


async def read_files(shell: Shell) -> ConfFiles:
    """Read slurm.conf and every file that slurm.conf includes.

    Raise a `Failure` if slurm.conf does not include the managed file.
    """
    site = shell.site
    before: list[ConfLine] = []
    after: list[ConfLine] = []
    managed_text = None

    async def read_file(path: str, depth: int) -> None:
        nonlocal managed_text
        if depth > _MAX_INCLUDE_DEPTH or (path == site.managed_file and managed_text is not None):
            message = f"{site.with_host(path)} is included more than once; keep only one Include line for it"
            raise Failure("slurm-conflict", message)
        content = await shell.run_checked(f"read {site.with_host(path)}", f"cat {shlex.quote(path)}")
        if path == site.managed_file:
            managed_text = content
            return
        for line in conf_file.parse_lines(site.with_host(path), content):
            if line.included is None:
                (before if managed_text is None else after).append(line)
                continue
            cluster = conf_file.settings([*before, *after]).get("clustername", ("",))[0].lower()
            included = posixpath.join(posixpath.dirname(site.conf), line.included.replace("%c", cluster))
            await read_file(posixpath.normpath(included), depth + 1)

    await read_file(site.conf, 0)
    if managed_text is None:
        message = (
            f"{site.with_host(site.conf)} does not include {site.managed_file}; create that file, "
            f"add the line `Include {site.managed_file}` to slurm.conf, and run: scontrol reconfigure"
        )
        raise Failure("slurm", message)
    return ConfFiles(before, after, site.with_host(site.managed_file), managed_text)


async def read_controller(shell: Shell) -> ControllerState:
    """Read the settings, partitions, nodes and jobs from slurmctld.

    Raise `UnreadableConfiguration` if an error in Slurm's configuration files prevents that.
    """
    separator = f"x{secrets.token_hex(8)}"  # random, because a job's name can contain any character
    results = await shell.run(
        "scontrol show config",
        "scontrol --all --oneliner show partition",
        "scontrol --all show node",
        "squeue --all --noheader --Format=" + ",".join(f"{field}:0{separator}" for field in _JOB_FIELDS),
        until_failure=True,
    )
    if results[-1].code:
        cause = redact_quoted_line(results[-1].error_text)
        message = f"slurmctld on {shell} does not answer: {cause}"
        [parsing] = await shell.run("scontrol show hostnames x")  # reads the files, and contacts no daemon
        if parsing.code == 1:
            raise UnreadableConfiguration(message, redact_quoted_line(parsing.error_text))
        raise Failure("unreachable", message)
    config, partitions, nodes, jobs = (result.out for result in results)
    return ControllerState(
        parse_config(config),
        dict(_parse_partitions(partitions)),
        dict(_parse_nodes(nodes)),
        list(_parse_jobs(jobs, separator)),
    )


async def read_priority_factors(shell: Shell) -> list[PriorityFactors]:
    """Return the priority factors of the pending jobs.

    The list is empty unless Slurm uses the plugin `priority/multifactor`.
    """
    letters = ("i", "r", "Y", "T", *_FACTOR_LETTERS.values())
    columns = "|".join(f"%{letter}" for letter in letters)
    [result] = await shell.run(f"sprio --noheader --format={shlex.quote(columns)}")
    rows = [] if result.code else [line.split("|") for line in result.out.splitlines()]
    return [
        PriorityFactors(
            int(job),
            partition,
            int(priority),
            dict(zip(_FACTOR_LETTERS, map(int, numbers), strict=True)),
            tres,
        )
        for job, partition, priority, tres, *numbers in (row for row in rows if len(row) == len(letters))
    ]


def parse_config(text: str) -> dict[str, str]:
    """Parse the output of `scontrol show config` into a dict with keys in lower case.

    Slurm 24.05 and later print `Prolog[0]` instead of `Prolog`. Both forms give the key `prolog`.
    """
    rows = re.findall(r"^(\w+)(?:\[0\])? += ?(.*)$", text, re.MULTILINE)
    return {name.lower(): value.strip() for name, value in reversed(rows)}


def redact_quoted_line(error_text: str) -> str:
    """Return a Slurm error message without the line of slurm.conf that the message quotes.

    That line might contain a password.
    """
    return re.sub(r'(?<=\d): ".*?("(?=;|$)|$)', "", error_text)


def _parse_partitions(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for line in text.splitlines():
        if line.startswith("PartitionName="):
            values = dict(word.partition("=")[::2] for word in line.split())
            if values.get("Exclusive") in ("NODE", "TOPO"):  # Slurm 26.05 shows this with OverSubscribe=NO
                values["OverSubscribe"] = "EXCLUSIVE"
            yield values.pop("PartitionName"), values


def _parse_nodes(text: str) -> Iterator[tuple[str, SlurmNode]]:
    for record in re.split(r"^NodeName=", text, flags=re.MULTILINE)[1:]:
        state = re.search(r"^ +State=(\S+)", record, re.MULTILINE)
        reason = re.search(r"^ +Reason=(.*?)(?: \[[^\[\]]*@([^\[\]]*)\])?$", record, re.MULTILINE)
        states = tuple(state[1].split("+")) if state else ("",)
        text, since = reason.groups("") if reason else ("", "")
        yield record.split()[0], SlurmNode(states, text, int(since) if since.isdecimal() else 0)


def _parse_jobs(text: str, separator: str) -> Iterator[SlurmJob]:
    cells = text.split(separator)[:-1]
    width = len(_JOB_FIELDS)
    for start in range(0, len(cells), width):
        job_id, number, user, account, qos, partitions, state, reason, nodes, priority, *flags, name = (
            "" if cell == "(null)" else cell for cell in cells[start : start + width]
        )
        yield SlurmJob(
            job_id.strip(),
            int(number),
            name,
            user,
            account,
            qos,
            tuple(partitions.split(",")),
            state,
            reason,
            tuple(hostlist.expand(nodes)),
            int(priority),
            requeueable="0" not in flags,  # both Requeue and BatchFlag are set
        )
