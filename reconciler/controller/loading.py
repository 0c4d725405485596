"""From a repository to its checked desired state."""

import asyncio
import threading
from concurrent.futures import Future
from dataclasses import replace

from reconciler.render.desired import render
from reconciler.rules.checks import check
from reconciler.source.repository import Repository
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Location, error


class Loader:
    def __init__(self, repository: Repository, *, allow_empty: bool = False) -> None:
        self.repository = repository
        self._allow_empty = allow_empty
        self._last: Desired | None = None
        self._busy = threading.Lock()

    def load(self) -> Desired:
        """Gives the same object again if nothing that it was made from has changed."""
        with self._busy:
            revision = self.repository.read()
            if self._last and self._last.revision == revision:
                return self._last
            desired = render(revision)
            findings = [*desired.findings, *check(desired)]
            if not (findings or desired.manifests or desired.declared_in or self._allow_empty):
                message = f"found no manifests in {revision.origin}; check REPO and --path"
                findings.append(error("empty", message))
            findings.sort(key=lambda finding: ((at := finding.source or Location("")).file, at.line or 0))
            self._last = replace(desired, findings=tuple(findings))
            return self._last

    async def load_aside(self) -> Desired:
        """Off the event loop, so that git and parsing delay neither a Lease nor a move."""
        result: Future[Desired] = Future()

        def work() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(self.load())
                except Exception as failure:
                    result.set_exception(failure)

        # A daemon and not an executor's thread, which would hold up our exit until a hung fetch ends.
        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(result)
