"""Runs `reconciler run` on this machine, and starts it again each time that it is killed."""

import json
import signal
import sys
from pathlib import Path

from tests.support.waiting import until

_SCRIPT = Path(__file__).with_name("killed_run.py")


class RestartingLoop:
    """`points` says where the loop is killed, as in `killed_run.py`.

    After a kill at one of `slow_points`, the next process has to wait 15 seconds for the Leases to expire.
    After the others the Leases are deleted, so that it takes over while the cluster is still reacting.
    """

    def __init__(self, cli, cluster, repo, points, slow_points):
        self.remaining_points = list(points)
        self._cli, self._cluster, self._repo = cli, cluster, repo
        self._slow_points = slow_points
        self._journal = cluster.enclosure.folder / "writes"
        self._journal.touch()
        self._start()

    @property
    def log(self):
        """The log of the current process."""
        return self._run.log

    def until(self, look, timeout=120):
        """Keep the loop running until `look` is true, and return what it returned.

        The timeout starts again after each kill, because the seed decides how many fall into one wait.
        """
        while True:
            seen, has_ended = until(lambda: self._look_once(look), timeout)
            if not has_ended:
                return seen
            self._restart()

    def _look_once(self, look):
        state = look(), self._run.process.poll() is not None
        return state if any(state) else None

    def _start(self):
        command = [sys.executable, _SCRIPT, self._journal, json.dumps(self.remaining_points)]
        self._run = self._cli.start("run", self._repo, "--interval=2s", command=command)

    def _restart(self):
        assert self._run.process.returncode == -signal.SIGKILL, self._run.log
        point = self._journal.read_text().splitlines()[-1]
        self.remaining_points.remove(point)
        ledger = self._cluster.state("ledger") or {}
        moves = [move["state"] for move in ledger.get("moves", [])]
        phases = [
            (each["node"], each["phase"])
            for each in ledger.get("nodeProgress", [])
            if not each.get("endedAt")
        ]
        print(f"killed {point}, with the moves {moves} and the phases {phases}")
        if point not in self._slow_points:
            self._cluster.delete("leases", namespace="reconciler-system")
        self._start()
