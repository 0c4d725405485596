"""A plan as a verdict and sections. The terminal and the pull request's comment both show these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from reconciler.capacity.results import Fit, Headroom, Impact, PolicyPreview, Review
from reconciler.core.changes import Change
from reconciler.core.findings import errors_in
from reconciler.core.wording import count, join_with_and
from reconciler.desired.model import revision_name
from reconciler.remediation.events import describe_move
from reconciler.report.changes import change_blocks, hook_text, values_text
from reconciler.report.sync import tally
from reconciler.report.text import finding_text, isolation_text, line, move_text, table
from reconciler.scheduling.answer import Answer
from reconciler.targets.outcome import Outcome

SHOWN_AS_SECTIONS = ("fit", "headroom")  # rules

_FITS = {"yes": "fits", "maybe": "may not fit", "no": "does not fit"}
_SURVIVES = {"yes": "survives", "maybe": "may not survive", "no": "does not survive"}
_NAMED = 4
_NO_VERDICT = (
    "kubeconfig",
    "unreachable",
    "denied",
    "server",
    "state",
    "revision",
    "fetch",
    "git",
    "usage",
    "system",
    "crash",
)


@dataclass
class Section:
    title: str
    blocks: Sequence[Sequence[Text]]  # a report that is too long is cut between these
    table: Sequence[Sequence[str]] = field(default_factory=list)
    is_prose: bool = False
    is_findings: bool = False
    language: str = "diff"
    rank: int = 0  # where there is no room for all, the highest go first


def verdict(outcome: Outcome) -> str:
    """Our own words and numbers alone."""
    review, revision = outcome.review, revision_name(outcome.revision, outcome.uncommitted)
    against = f" against {review.base[:7]}" if review and review.offline and review.base else ""
    if errors := errors_in(outcome.findings):
        if all(each.rule in _NO_VERDICT for each in errors):
            return f"The plan of {revision} could not be made. That says nothing of the revision."
        return f"Plan of {revision}{against}: {count(len(errors), 'error')}, so nothing would be applied."
    drifts = sum(each.drift for each in outcome.changes)
    parts = [
        tally(outcome, applied=False)
        + (f" ({'all' if drifts == len(outcome.changes) else drifts} due already)" if drifts else "")
    ]
    parts += [f"{count(len(review.settings), 'setting')} to change"] if review and review.settings else []
    parts += _service_effects(outcome.changes)
    for effect in ("restarts", "stops"):
        if pods := sum(each.pods for each in review.impacts if each.effect == effect) if review else 0:
            parts.append(f"{count(pods, 'pod')} {effect if pods == 1 else effect.removesuffix('s')}")
    if review and review.fit:
        parts.append(_FITS[review.fit.answer] + (" the pools" if review.offline else ""))
    if review and review.headroom:
        parts.append(_survival(review.headroom))
    return f"Plan of {revision}{against}: {'; '.join(parts)}."


def _service_effects(changes: Sequence[Change]) -> Iterator[str]:
    """Yield a phrase for each service that the changes restart or reconfigure."""
    needs = {(change.service, change.takes) for change in changes if change.result == "planned"}
    for service in sorted({service for service, _ in needs}):
        if (service, "restart") in needs:
            yield f"{service} is restarted"
        elif (service, "reconfigure") in needs:
            yield f"{service} is reconfigured"


def sections(outcome: Outcome) -> list[Section]:
    def is_grave(change: Change) -> bool:
        return change.action in ("delete", "recreate")

    review = outcome.review or Review(offline=False)
    others = [each for each in outcome.changes if not is_grave(each)]
    warnings = (
        each for each in outcome.findings if each.severity != "error" and each.rule not in SHOWN_AS_SECTIONS
    )
    remedies = [*(isolation_text(*each) for each in outcome.isolations), *map(move_text, outcome.moves)]
    found = [
        Section(
            "Errors",
            [[finding_text(each)] for each in errors_in(outcome.findings)],
            is_prose=True,
            is_findings=True,
            rank=4,
        ),
        Section(
            "Deleted or made again",
            change_blocks([each for each in outcome.changes if is_grave(each)]),
            rank=3,
        ),
        Section(
            "Changes",
            [
                *change_blocks([each for each in others if not each.drift]),
                *([hook_text(each)] for each in outcome.hooks),
            ],
            rank=1,
        ),
        Section(
            "Settings",
            [[line(f"~ {path}: ", values_text(*values))] for path, *values in review.settings],
            rank=3,
        ),
        Section("Due already, without this revision", change_blocks([each for each in others if each.drift])),
        Section(
            "Impact",
            [
                [_impact_text(each)]
                for each in sorted(review.impacts, key=lambda each: each.effect == "starts")
            ],
            rank=2,
        ),
        *([_fit(review.fit, offline=review.offline)] if review.fit else []),
        *([_headroom(review.headroom)] if review.headroom else []),
        *([_consequences(review.policy_preview, offline=review.offline)] if review.policy_preview else []),
        Section("Fault handling", [[each] for each in remedies], rank=1),
        Section(
            "Warnings", [[finding_text(each)] for each in warnings], is_prose=True, is_findings=True, rank=2
        ),
    ]
    return [each for each in found if each.blocks or each.table]


def review_text(outcome: Outcome) -> Iterator[Text]:
    """All that follows the verdict, but for the findings: those go to standard error."""
    for section in (each for each in sections(outcome) if not each.is_findings):
        yield from (Text(), line((section.title, "bold")))
        yield from table(section.table)
        yield from (row for block in section.blocks for row in block)


def _survival(headroom: Headroom) -> str:
    if headroom.chip == headroom.node:
        return _survives(headroom.node, "chip or node")
    return ", ".join(
        _survives(answer, what) for answer, what in ((headroom.chip, "chip"), (headroom.node, "node"))
    )


def _survives(answer: Answer, what: str) -> str:
    return f"{_SURVIVES[answer]} {'any one' if answer == 'yes' else 'the loss of a'} {what}"


def _impact_text(impact: Impact) -> Text:
    size = [count(impact.pods, "pod"), *([count(impact.chips, "chip")] if impact.chips else [])]
    where = f", on {count(impact.nodes, 'node')}" if impact.nodes else ""
    effect = "rolls" if impact.component and impact.effect == "restarts" else impact.effect
    return line(
        (f"{effect:9}", "green" if effect == "starts" else "yellow"),
        f"{impact.key}: {join_with_and(size)}{where}",
        ("  (due already)" * impact.drift, "dim"),
    )


def _fit(fit: Fit, *, offline: bool) -> Section:
    def change(before: int, after: int) -> str:
        return str(after) if before == after else f"{before} → {after}"

    rows = [
        [
            each.pool or "(none)",
            each.resource.rpartition("/")[2],
            change(each.before.wanted, each.after.wanted),
            change(each.before.healthy, each.after.healthy),
        ]
        for each in fit.pools
    ]
    blocks = [
        [
            line(
                (each.message, "red" if each.certain else "yellow"),
                (f"  {each.source}" if each.source else "", "dim"),
            )
        ]
        for each in fit.problems
    ]
    if offline:
        blocks.append(
            [
                line(
                    (
                        "By the NodePools alone: every chip is taken to be healthy, "
                        "and free of other people's pods.",
                        "dim",
                    )
                )
            ]
        )
    return Section(
        f"Fit: {_FITS[fit.answer]}",
        blocks,
        [["pool", "chip", "wanted", "healthy"], *rows] if rows else [],
        is_prose=True,
        rank=2,
    )


def _headroom(headroom: Headroom) -> Section:
    blocks = []
    for loss in headroom.scenarios:
        places, number = (
            _some(loss.names),
            count(len(loss.locations), "node" if loss.is_node_failure else "chip"),
        )
        lost = " or ".join(loss.names) if len(loss.locations) < 3 else f"any of {number} ({places})"
        effect = (
            "may strand"
            if not loss.certain
            else "strands"
            if len(loss.workloads_at_risk) == 1
            else "strands some of"
        )
        blocks.append(
            [
                line(
                    (
                        f"The loss of {lost} {effect} {_some(list(map(str, loss.workloads_at_risk)))}",
                        "red" if loss.certain else "yellow",
                    )
                )
            ]
        )
    sure = headroom.node == headroom.chip == "yes"
    told = (
        "Every reschedulable replica would find another place."
        if sure
        else "It cannot be told until everything is known to fit."
    )
    return Section(f"Headroom: {_survival(headroom)}", blocks or [[line(told)]], is_prose=True, rank=2)


def _consequences(found: PolicyPreview, *, offline: bool) -> Section:
    rows = [
        *(line(("isolates ", "yellow"), f"{each.location}: {each.reason}") for each in found.isolations),
        *(line(("releases ", "green"), each.location) for each in found.released),
        *(
            line(
                ("blocks   " if each.state == "blocked" else "moves    ", "yellow"),
                describe_move(each),
                (f": {each.reason}" if each.state != "planned" else "", "dim"),
            )
            for each in found.moves
        ),
        *(line(("spares   ", "green"), describe_move(each)) for each in found.cancelled_moves),
    ]
    if offline:
        rows.append(line(("With no cluster, only holds can be seen: no faults, and no pods to move.", "dim")))
    return Section(
        "The changed policies, at once",
        [[each] for each in rows or [line("No pod is moved, and no chip isolated or released.")]],
        rank=2,
    )


def _some(names: Sequence[str]) -> str:
    return join_with_and(
        names if len(names) <= _NAMED else [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    )
