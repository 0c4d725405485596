"""One revision's plans for every target, as one. An error in either holds both back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reconciler.core.changes import Change
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, errors_in
from reconciler.desired.loader import Loader, check_targets
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory
from reconciler.targets.kubernetes import applier
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.planner import Planner
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import Targets
from reconciler.targets.slurm import applier as slurm_applier
from reconciler.targets.slurm import lock
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.planner import SlurmPlanner


@dataclass
class Plans:
    desired: Desired
    kubernetes: Plan | None
    slurm: SlurmPlan | None
    notes: list[Finding] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [change for each in self._parts for change in each.changes]

    @property
    def hook_changes(self) -> list[Change]:
        return self.kubernetes.hook_changes if self.kubernetes else []

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self._parts for finding in each.findings] + self.notes

    @property
    def has_work(self) -> bool:
        return any(each.has_work for each in self._parts)

    @property
    def is_idle(self) -> bool:
        return all(each.is_idle for each in self._parts)

    @property
    def cut_short(self) -> bool:
        return bool(self.kubernetes and self.kubernetes.cut_short)

    @property
    def stored(self) -> Inventory | None:
        """As `Targets.inventory` gave it."""
        return self.kubernetes.slot.value if self.kubernetes else self.slurm.stored if self.slurm else None

    @property
    def _parts(self) -> list[Plan | SlurmPlan]:
        return [each for each in (self.kubernetes, self.slurm) if each]

    async def is_stale(self, targets: Targets) -> bool:
        """Whether another sync has been since."""
        if self.kubernetes and targets.client:
            stored = self.kubernetes.slot.value
            if await self.kubernetes.slot.read(targets.client) != stored:
                return True
        return self.slurm is not None and await targets.slurm_inventory() != self.slurm.stored

    async def carry_out(self, writer: Targets, superseded: Callable[[], str]) -> None:
        """Leaves each change done, failed or skipped, even if it raises. Slurm goes first: it never waits."""
        try:
            if self.slurm and not (errors_in(self.findings) or self.slurm.is_idle):
                if writer.client:  # the Lease does not keep out the sync of another Kubernetes cluster
                    async with lock.Lock(writer.slurm, lock.SYNC).held() as shell:
                        await slurm_applier.carry_out(shell, self.slurm)
                else:
                    await slurm_applier.carry_out(writer.slurm, self.slurm)
            due = self.kubernetes and not (errors_in(self.findings) or self.kubernetes.is_idle)
            if self.kubernetes and writer.client and due:
                await applier.carry_out(writer.client, self.kubernetes, superseded)
        finally:
            self.skip_rest()

    def skip_rest(self, reason: str = "") -> None:
        if self.kubernetes:
            applier.skip_rest(self.kubernetes, reason)
            self.kubernetes.mark_drift()
        for change in self.slurm.changes if self.slurm else ():
            if change.result == "planned":
                change.result, change.reason = "skipped", reason or change.reason

    def report_to(self, outcome: Outcome) -> None:
        outcome.describe(self.desired)
        if self.kubernetes:
            self.kubernetes.mark_drift()
            self.kubernetes.locate_fields()
        outcome.changes, outcome.hooks = self.changes, self.hook_changes
        outcome.findings += self.findings


class Planners:
    """Behind `plan`, `sync` and `run`. Given `changed`, it calls that when Kubernetes drifts."""

    def __init__(
        self, targets: Targets, name: str, loader: Loader, changed: Callable[[], None] | None = None
    ) -> None:
        client, shell = targets.client, targets.shell
        self._kubernetes = Planner(client, name, loader.sibling, changed) if client else None
        self._slurm = SlurmPlanner(shell, with_kubernetes=client is not None) if shell else None

    async def close(self) -> None:
        if self._kubernetes:
            await self._kubernetes.close()

    async def plan(self, desired: Desired, overrides: Overrides, *, preview: bool = False) -> Plans:
        check_targets(desired, has_slurm=self._slurm is not None)
        if desired.needs_kubernetes and not self._kubernetes:
            raise Failure("usage", "the repository now has Kubernetes objects too; restart to sync them")
        plans = Plans(desired, None, None)
        if self._kubernetes:
            plans.kubernetes = await self._kubernetes.plan(desired, overrides, preview=preview)
            plans.kubernetes.mark_drift()
        if self._slurm:
            plans.slurm = await self._slurm.plan(desired, overrides, preview=preview)
        return plans
