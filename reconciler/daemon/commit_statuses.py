"""Tells a forge of plans and syncs."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from reconciler.core.backoff import next_delay
from reconciler.core.concurrency import wait_event
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import errors_in, warning
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.forges.address import Address, PullRequest
from reconciler.forges.client import Api
from reconciler.forges.comments import ends_of, keep_comment
from reconciler.forges.commit_statuses import Status, set_status
from reconciler.report.markdown import markdown
from reconciler.report.plan import verdict
from reconciler.report.progress import Pass
from reconciler.report.text import change_line
from reconciler.targets.outcome import Outcome

SYNCING = "syncing"
_OUTAGES = ("fetch", "unreachable", "server", "lease")  # which say nothing of the commit
_BACKLOG, _LONGEST_PAUSE = 20, 300


async def target_of(pull: PullRequest) -> str | None:
    with suppress(Failure):  # to comment fails too, and says why
        async with Api.connect(pull.address) as api:
            return pull.target or (await ends_of(api, pull)).target
    return None


async def comment(pull: PullRequest, label: str, outcome: Outcome, commits: tuple[str, ...]) -> None:
    """`commits` are the one that was checked out, and if that is a merge, the one that it merges."""
    if not (pull.head or commits):
        raise Failure("forge", "--comment needs a git repository, to tell which commit the plan is of")
    context = "/".join(filter(None, ("npu-reconciler/plan", label)))
    async with Api.connect(pull.address) as api:
        now = None if pull.head else (await ends_of(api, pull)).head
        head = pull.head or next((each for each in commits if each == now), commits[0])
        status = Status(head, context, "failure" if outcome.failed else "success", verdict(outcome))
        if not await keep_comment(api, pull, label, head, markdown(outcome)):
            outcome.findings.append(
                warning("forge", f"the pull request is not at {head[:7]}, so its comment is left as it is")
            )
        await set_status(api, status)


def statuses_of(sync: Pass) -> Iterator[Status]:
    """Where a loop's sync of a revision stands."""
    name, revision, findings, changes, *_ = sync
    if revision is None or revision.commit is None or revision.uncommitted:
        return
    status = partial(Status, revision.commit, f"npu-reconciler/sync/{name}")
    left = next((each for each in changes if each.result == "skipped" and not each.drift), None)
    if revision.pinned_over:
        yield status("failure", f"rolled back to {revision.commit[:7]}")._replace(commit=revision.pinned_over)
    if error := next((each for each in errors_in(findings) if each.rule not in _OUTAGES), None):
        yield status("failure", str(error))
    elif any(each.result == "planned" for each in changes):
        yield status("pending", SYNCING)
    elif left:
        yield status("pending", change_line(left))
    elif not errors_in(findings):
        yield status("success", "synced")


class Announcer:
    """Sets statuses aside from the loop, so that a forge that is down holds nothing up."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._due: dict[str, Status] = {}  # by commit
        self._told: dict[str, Status] = {}
        self._news = asyncio.Event()

    def tell(self, sync: Pass) -> None:
        for status in statuses_of(sync):
            self._tell(status)

    def _tell(self, status: Status) -> None:
        earlier = self._told.pop(status.commit, None)
        # Neither drift nor a retry is news.
        if earlier and (earlier == status or (status.state == "pending" and status.description == SYNCING)):
            status = earlier
        else:
            self._due[status.commit] = status
            self._news.set()
        self._told = dict([*self._told.items(), (status.commit, status)][-_BACKLOG:])
        self._due = {commit: each for commit, each in self._due.items() if commit in self._told}

    async def run(self) -> None:
        journal, pause = DedupLogger(), 0.0
        async with Api.connect(self._address) as api:
            while True:
                await wait_event(self._news, pause or None)
                problems = []
                for commit, status in list(self._due.items()):
                    try:
                        await set_status(api, status)
                    except Exception as failure:
                        problems.append(
                            warning("forge", f"no status is set, and the sync goes on: {finding_of(failure)}")
                        )
                        continue
                    if self._due.get(commit) == status:
                        del self._due[commit]
                journal.tell(problems)
                pause = next_delay(pause, longest=_LONGEST_PAUSE) if problems else 0
