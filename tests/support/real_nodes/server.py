"""An HTTP server with one replica and a slow start, and a client that polls it."""

import json
import sys
import time

from tests.support.objects import CHIP, deployment, manifest
from tests.support.real_nodes.images import BUSYBOX
from tests.support.repo import CHECKOUT
from tests.support.waiting import until

SERVER = "server"
START_SECONDS = 10

_PORT = 8080
# As any server behind a Service has to, it answers until its endpoint has been removed.
_SCRIPT = f"""
trap 'sleep 2; exit 0' TERM
sleep {START_SECONDS}
mkdir /www
hostname > /www/index.html
httpd -f -p {_PORT} -h /www & wait
"""


def server_manifests():
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", _SCRIPT],
        "resources": {"limits": {CHIP: 4}},
        "readinessProbe": {"httpGet": {"port": _PORT}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    service = {"selector": {"app": SERVER}, "ports": [{"port": _PORT}]}
    return [deployment(SERVER, containers=[container]), manifest("v1", "Service", SERVER, spec=service)]


class PollingClient:
    """Runs `poller.py` until the cluster ends. It starts once the server answers."""

    def __init__(self, cluster):
        self._enclosure = cluster.enclosure
        module = "tests.support.real_nodes.poller"
        command = (sys.executable, "-m", module, cluster.inner_kubeconfig, SERVER)
        self._process = self._enclosure.start("poller", *command, cwd=CHECKOUT)
        first = until(lambda: next((poll for poll in self._logged() if "pods" in poll), None), 120)
        self._since = first["at"]

    def polls(self):
        """Return every poll from the first answer until now."""
        now = time.time()
        until(lambda: self._logged()[-1]["at"] > now)
        return [poll for poll in self._logged() if poll["at"] >= self._since]

    def failed_polls(self):
        return [poll for poll in self.polls() if "error" in poll]

    def _logged(self):
        log = self._enclosure.log_of("poller").read_text()
        assert self._process.poll() is None, log[-3000:]
        return list(map(json.loads, log.split("\n")[:-1]))
