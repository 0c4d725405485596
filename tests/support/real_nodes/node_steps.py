"""Jobs that record each run on their node's disk, and the reboots that a step asks for."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.real_nodes.images import BUSYBOX
from tests.support.waiting import until

_FOLDER = "var/lib/steps"


def node_job(name, script="true"):
    """Return the settings of a Job that records its run and its chips, and then runs `script`."""
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", f'echo "{name} $ASCEND_VISIBLE_DEVICES" >> /host/runs; {script}'],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    volume = {"name": "host", "hostPath": {"path": f"/{_FOLDER}", "type": "DirectoryOrCreate"}}
    return {"template": {"spec": {"containers": [container], "volumes": [volume]}}}


def reboot_step(seconds):
    """Return a step that asks for a reboot, and exits after `seconds` if its node is still up."""
    return {"name": "reboot", "reboots": True, **node_job("reboot", f"touch /host/reboot; sleep {seconds}")}


def runs_on(node):
    """Return the name and the chips' numbers of each Job that has run on a node, in their order."""
    file = node.root / _FOLDER / "runs"
    lines = file.read_text().splitlines() if file.exists() else []
    return [
        (name, sorted(map(int, chips))) for name, *chips in (line.replace(",", " ").split() for line in lines)
    ]


@contextmanager
def rebooting_on_request(cluster, delay, slow_reboot):
    """Turn a node off and on again `delay` seconds after a step asks for that.

    The reboot with the number `slow_reboot` lasts until the node is not Ready. Kubernetes notices the others
    only by the node's boot ID.
    """
    is_over, rebooted = threading.Event(), []

    def serve(node):
        request = node.root / _FOLDER / "reboot"
        while not is_over.wait(0.1):
            if request.exists():
                is_over.wait(delay)
                node.power_off()
                request.unlink()
                rebooted.append(node.name)
                if len(rebooted) == slow_reboot:
                    until(lambda: not cluster.is_ready(node.name))
                node.power_on()

    with ThreadPoolExecutor(len(cluster.nodes)) as threads:
        servers = [threads.submit(serve, node) for node in cluster.nodes.values()]
        try:
            yield
        finally:
            is_over.set()
            for server in servers:
                server.result()
