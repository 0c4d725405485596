"""From a repository to its checked desired state."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from reconciler.core.concurrency import in_thread
from reconciler.core.findings import Location, error, errors_in
from reconciler.desired.model import Desired, TargetKinds
from reconciler.desired.render.renderer import render
from reconciler.desired.rules.checker import Checker
from reconciler.desired.source.repository import Repository
from reconciler.state.controls import RollbackPin
from reconciler.state.inventory import Inventory


class Loader:
    def __init__(
        self, repository: Repository, targets: Sequence[TargetKinds] = (), *, allow_empty: bool = False
    ) -> None:
        self._targets = targets
        self.repository = repository
        self._allow_empty = allow_empty
        self._last: Desired | None = None
        self._checker = Checker()
        self._busy = threading.Lock()

    def load(self, pin: RollbackPin | None = None) -> Desired:
        """Gives the same object again if nothing that it was made from has changed."""
        with self._busy:
            revision = self.repository.read(pin)
            if self._last and self._last.revision == revision:
                return self._last
            desired = render(revision, self._targets)
            findings = [*desired.findings, *self._checker.check(desired)]
            findings += [finding for target in self._targets for finding in target.check(desired)]
            declares = desired.manifests or desired.declared_in or desired.targets
            if not (errors_in(findings) or declares or self._allow_empty):
                message = f"found no manifests in {revision.origin}; check REPO and --path"
                findings.append(error("empty", message))
            findings.sort(key=lambda finding: ((at := finding.source or Location("")).file, at.line or 0))
            self._last = replace(desired, findings=tuple(findings))
            return self._last

    async def load_aside(self, pin: RollbackPin | None = None) -> Desired:
        return await in_thread(lambda: self.load(pin))

    def other(self, rev: str) -> Desired:
        """Another revision. Our rules are not run on it."""
        with self._busy:
            return render(self.repository.at(rev).read(), self._targets)

    async def other_aside(self, rev: str) -> Desired:
        return await in_thread(lambda: self.other(rev))

    async def sibling(self, desired: Desired, inventory: Inventory) -> Desired | None:
        """What another name declares at the same revision; None if it follows another branch."""

        def work() -> Desired | None:
            with self._busy:
                revision = self.repository.read_sibling(desired.revision, inventory)
            return render(revision, self._targets) if revision else None

        return await in_thread(work)
