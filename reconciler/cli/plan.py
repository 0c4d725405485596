"""The options and the output of `plan`."""

import os
from enum import StrEnum
from pathlib import PurePath
from typing import Annotated

import typer
from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.commands.validate import validate_repository
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.desired.loader import Loader
from reconciler.forges.address import PullRequest, address_of, pull_request_of
from reconciler.report import json_output
from reconciler.report.markdown import markdown
from reconciler.report.plan import SHOWN_AS_SECTIONS, review_text, verdict
from reconciler.report.text import line
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions, loader_for


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def plan(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: Annotated[
        PlanFormat, Option("--output", "-o", envvar="RECONCILER_OUTPUT", help="How to print the result.")
    ] = PlanFormat.TEXT,
    base: Annotated[
        str | None,
        Option(
            metavar="REV",
            envvar="RECONCILER_BASE",
            help="Compare with this revision, and not with a cluster.",
        ),
    ] = None,
    full: o.Full = False,
    comment: Annotated[
        bool,
        Option(
            "--comment",
            envvar="RECONCILER_COMMENT",
            help="Keep it as a comment on the pull request, and set the status.",
            rich_help_panel=o.FORGE,
        ),
    ] = False,
    pr: Annotated[
        int | None,
        Option(
            min=1,
            envvar="RECONCILER_PR",
            help="Its number, if no CI variable tells.",
            rich_help_panel=o.FORGE,
        ),
    ] = None,
    label: Annotated[
        str | None,
        Option(
            envvar="RECONCILER_LABEL",
            help="Tells this cluster's comment from another's.",
            rich_help_panel=o.FORGE,
        ),
    ] = None,
    forge: o.ForgeKind = None,
    forge_url: o.ForgeUrl = None,
    adopt: o.Adopt = False,
    prune: o.Prune = False,
    allow_empty: o.AllowEmpty = False,
    allow_mass_prune: o.AllowMassPrune = False,
    allow_restart: o.AllowRestart = False,
) -> None:
    """Show what a sync would do to the cluster, its chips and its replicas. Exits 1 if there are changes."""
    outcome, overrides = (
        Outcome(),
        Overrides(adopt, prune, allow_empty, allow_mass_prune, full, allow_restart=allow_restart),
    )
    loader = pull = None
    with terminal.collecting(outcome):
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        if comment:
            pull = pull_request_of(
                address_of(forge, forge_url, loader.repository.remote(), os.environ), pr, os.environ
            )
        if base == "":
            raise Failure("usage", "--base is empty; give it a value, or leave it out")
        _plan(loader, base, overrides, TargetOptions(kubeconfig, context, slurm, adopt), pull, outcome)
    with terminal.collecting(comment_outcome := Outcome()):
        if loader and pull and all(each.rule != "interrupted" for each in outcome.findings):
            from reconciler.daemon import commit_statuses

            # By the options alone: a revision that is broken has no name.
            parts = (name, config and PurePath(config).stem, *(paths or ()), context)
            terminal.run(
                commit_statuses.post_plan_comment(
                    pull,
                    (label or "/".join(filter(None, parts)))[:100],
                    outcome,
                    loader.repository.head_commits(),
                )
            )
    _show(outcome, comment_outcome, output)


def _plan(
    loader: Loader,
    base: str | None,
    overrides: Overrides,
    where: TargetOptions,
    pull: PullRequest | None,
    outcome: Outcome,
) -> None:
    desired = validate_repository(loader, outcome)
    if desired is None:
        return
    if base:
        from reconciler.commands.plan_offline import plan_against_revision

        plan_against_revision(loader, desired, base, outcome)
        return
    from reconciler.commands.plan import plan_against_targets

    target = None
    if pull:
        from reconciler.daemon import commit_statuses

        target = terminal.run(commit_statuses.fetch_target_commit(pull))
    with_targets(
        where,
        lambda targets: plan_against_targets(targets, loader, desired, overrides, outcome, target),
        loader,
        desired,
    )


def _show(outcome: Outcome, comment_outcome: Outcome, output: PlanFormat) -> None:
    """Print the plan and exit. A failure to comment is reported too, but does not change the verdict."""
    headline, report = verdict(outcome), markdown(outcome) if output is PlanFormat.MARKDOWN else ""
    has_report = outcome.review is not None or not outcome.failed
    outcome.findings += comment_outcome.findings
    if output is PlanFormat.TEXT:
        terminal.show([line((headline, "bold"))] if has_report else [])
    else:
        terminal.write(report or json_output.dumps(json_output.plan_json(outcome, headline)) + "\n")
    terminal.show_findings(errors_in(outcome.findings))
    if output is PlanFormat.TEXT:
        terminal.show(review_text(outcome))
    terminal.show_findings(
        each for each in outcome.findings if each.severity != "error" and each.rule not in SHOWN_AS_SECTIONS
    )
    if outcome.failed:
        raise typer.Exit(terminal.FAILED)
    settings_changed = outcome.review and outcome.review.offline and outcome.review.settings
    raise typer.Exit(terminal.DIFFERENT if outcome.changes or outcome.hooks or settings_changed else 0)
