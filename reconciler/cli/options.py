"""The arguments and options that commands share. Only those that destroy nothing have a variable."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from reconciler.api.value_types import parse_duration
from reconciler.core.errors import Failure
from reconciler.forges.address import Forge

_LONGEST_REASON = 200


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


_SOURCE, _CLUSTER, _GUARDS, FORGE = "Source", "Cluster", "Overriding the guards", "Forge"

Repo = Annotated[str, Argument(metavar="[REPO]", envvar="RECONCILER_REPO", help="A folder or a git URL.")]
Rev = Annotated[
    str | None,
    Option(
        envvar="RECONCILER_REV",
        help="Branch, tag or commit, in place of the working tree.",
        rich_help_panel=_SOURCE,
    ),
]
Paths = Annotated[
    list[str] | None,
    Option(
        "--path",
        envvar="RECONCILER_PATH",
        help="Where in REPO the manifests are; repeatable.",
        rich_help_panel=_SOURCE,
    ),
]
ConfigFile = Annotated[
    str | None,
    Option(
        "--config",
        envvar="RECONCILER_CONFIG",
        help="Settings in place of reconciler.yaml.",
        rich_help_panel=_SOURCE,
    ),
]
Name = Annotated[
    str | None,
    Option(envvar="RECONCILER_NAME", help="The name whose inventory this is.", rich_help_panel=_SOURCE),
]
Kubeconfig = Annotated[
    str | None, Option(envvar="RECONCILER_KUBECONFIG", help="As for kubectl.", rich_help_panel=_CLUSTER)
]
Context = Annotated[
    str | None, Option(envvar="RECONCILER_CONTEXT", help="As for kubectl.", rich_help_panel=_CLUSTER)
]
Slurm = Annotated[
    str | None,
    Option(
        metavar="FILE",
        envvar="RECONCILER_SLURM",
        help="Your settings for Slurm: where it is, and how it is restarted.",
        rich_help_panel=_CLUSTER,
    ),
]
Output = Annotated[
    Format, Option("--output", "-o", envvar="RECONCILER_OUTPUT", help="How to print the result.")
]
Full = Annotated[
    bool, Option("--full", envvar="RECONCILER_FULL", help="Dry-run every object, whatever its digests say.")
]
Timeout = Annotated[
    str,
    Option(envvar="RECONCILER_TIMEOUT", help="How long one sync may wait, in all."),
]
Wait = Annotated[
    bool, Option("--wait", envvar="RECONCILER_WAIT", help="Also wait until everything is healthy.")
]
Interval = Annotated[str, Option(envvar="RECONCILER_INTERVAL", help="How often to poll git.")]
DryRun = Annotated[
    bool, Option("--dry-run", envvar="RECONCILER_DRY_RUN", help="Log what would be done, and write nothing.")
]
Webhook = Annotated[
    Forge | None, Option(envvar="RECONCILER_WEBHOOK", help="Fetch at once when this forge posts to /webhook.")
]
Adopt = Annotated[
    bool,
    Option(
        "--adopt",
        help="Take over from Argo CD, Flux, another source or another name.",
        rich_help_panel=_GUARDS,
    ),
]
Prune = Annotated[
    bool,
    Option(
        "--prune", help="Prune even with uncommitted changes, or with Prune=confirm.", rich_help_panel=_GUARDS
    ),
]
AllowEmpty = Annotated[
    bool,
    Option("--allow-empty", help="Accept a repository that declares no objects.", rich_help_panel=_GUARDS),
]
AllowMassPrune = Annotated[
    bool,
    Option(
        "--allow-mass-prune", help="Prune over half of the objects, and over ten.", rich_help_panel=_GUARDS
    ),
]
AllowRestart = Annotated[
    bool,
    Option("--allow-restart", help="Restart slurmctld for a change that needs it.", rich_help_panel=_GUARDS),
]
ForgeKind = Annotated[
    Forge | None,
    Option(
        "--forge",
        envvar="RECONCILER_FORGE",
        help="Its kind, if its address does not tell.",
        rich_help_panel=FORGE,
    ),
]
ForgeUrl = Annotated[
    str | None,
    Option(
        envvar="RECONCILER_FORGE_URL",
        help="The repository's web address, if git's does not tell.",
        rich_help_panel=FORGE,
    ),
]
Node = Annotated[str, Argument(metavar="NODE")]
CHIP_HELP = "A chip's number, or its name, such as Ascend910-3."
Chip = Annotated[str, Argument(metavar="CHIP", help=CHIP_HELP)]


def check_reason(reason: str) -> None:
    if not 0 < len(reason) <= _LONGEST_REASON or not reason.isprintable():
        raise Failure("usage", f"--reason must be one line of 1 to {_LONGEST_REASON} characters")


def seconds(option: str, text: str) -> float:
    try:
        if parsed := parse_duration(text):
            return parsed
    except ValueError as invalid:
        raise Failure("usage", f"{option}: {invalid}") from None
    raise Failure("usage", f"{option} must be above zero")
