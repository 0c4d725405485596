"""A sandbox as the tests see it: through its API and the audit log, not through the code under test."""

import base64
import gzip
import json
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
import urllib3
from typer.testing import CliRunner

from reconciler.cli.main import app
from reconciler.sandbox.settings import Delays, SimulatedMachine
from reconciler.sandbox.simulated.hardware import (
    FaultKind,
    FaultLocation,
    InjectedFault,
    fault_patch,
    node_manifest,
)
from tests.support.api import Api
from tests.support.objects import CHIP, manifest
from tests.support.waiting import until

_CLEANED = (
    *(
        "deployments",
        "statefulsets",
        "daemonsets",
        "replicasets",
        "cronjobs",
        "jobs.batch",
        "vcjob",
        "acjob",
        "pods",
        "nodes",
    ),
    *("configmaps", "secrets", "hpa", "pdb", "pvc", "quota", "events"),
)
READS = ("get", "list", "watch")

# The real programs' delays in their real order, but short. A reset stays long enough for the loop to see it.
FAST = Delays().faster(100).model_copy(update={"hot_reset": 2, "fault_config": 300})


def simulated_machine(name, chips=8, chip_type="Ascend910", delays=None, seed=0, **options):
    """A machine with short delays, which picks the same chips in every run. `delays` replaces some delays."""
    options.setdefault("family", "A2" if chip_type == "Ascend910" else "")
    delays = FAST.model_copy(update=delays)
    return SimulatedMachine(name=name, chip_type=chip_type, chips=chips, delays=delays, seed=seed, **options)


class RunningPod(NamedTuple):
    name: str
    uid: str
    node: str
    chips: list
    labels: dict


class Cluster:
    def __init__(self, home, bin_dir, namespace):
        self.home = home
        self.namespace = namespace
        self.api = Api(home.kubeconfig)
        self._kubectl = [
            bin_dir / "kubectl",
            f"--kubeconfig={home.kubeconfig}",
            f"--cache-dir={home.run}/kubectl",
        ]

    def kubectl(self, *arguments, stdin=None):
        scope = [] if "-n" in arguments or stdin else ["-n", self.namespace]
        done = subprocess.run(
            [*self._kubectl, *scope, *arguments], input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *bodies):
        items = [{**body, "metadata": {"namespace": self.namespace, **body["metadata"]}} for body in bodies]
        self.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )

    def get(self, kind, name, namespace=None):
        return self.api.request("GET", self.api.path(kind, namespace or self.namespace, name))

    def items(self, kind, namespace=None):
        """With the namespace "", those of all."""
        return self.api.request(
            "GET", self.api.path(kind, self.namespace if namespace is None else namespace)
        )["items"]

    def names(self, kind):
        return {item["metadata"]["name"] for item in self.items(kind)} - {"kube-root-ca.crt"}

    def patch(self, kind, name, patch, namespace=None, manager="kubectl-patch", subresource=""):
        path = f"{self.api.path(kind, namespace or self.namespace, name)}/{subresource}".rstrip("/")
        assert self.api.request("PATCH", f"{path}?fieldManager={manager}", patch)

    def delete(self, kind, name="", namespace=None):
        """At once, and with no name all of them."""
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self.api.request("DELETE", self.api.path(kind, namespace or self.namespace, name), options)

    def value(self, name="a"):
        """That of a ConfigMap from `config_map`."""
        return (self.get("configmap", name) or {"data": {}})["data"].get("key")

    def state(self, name):
        body = self.get("configmap", name, "reconciler-system")
        return body and json.loads(gzip.decompress(base64.b64decode(body["binaryData"]["state.json.gz"])))

    def holder(self, lease):
        body = self.get("lease", lease, "reconciler-system")
        return body and body["spec"].get("holderIdentity")

    def add_simulated_nodes(self, *names, **options):
        machines = [simulated_machine(name, **options) for name in names]
        self.apply(*({"apiVersion": "v1", "kind": "Node", **node_manifest(each)} for each in machines))
        until(
            lambda: all(
                f'deviceinfo-{name}\\"' in json.dumps(self.items("configmaps", "mindx-dl")) for name in names
            )
        )

    def fail_at_once(self, *pods):
        """Fails a chip of each pod, with one write for each node."""
        for node in {pod.node for pod in pods}:
            spots = (
                FaultLocation(FaultKind.CHIP, int(pod.chips[0].rpartition("-")[2]))
                for pod in pods
                if pod.node == node
            )
            self.patch(
                "node",
                node,
                fault_patch(node, dict.fromkeys(spots, InjectedFault("80E3A201", "SeparateNPU", 1))),
            )

    def events(self, reason, at_least):
        events = [each for each in self.items("events") if each["reason"] == reason]
        return events if len(events) >= at_least else []

    def add_bare_node(self, name, labels=None):
        """A Node with no kubelet: its pods neither start nor finish terminating."""
        room = {"cpu": "8", "memory": "8Gi", "pods": "100", CHIP: "8"}
        self.apply(
            manifest(
                "v1", "Node", name, {"labels": labels or {}}, status={"capacity": room, "allocatable": room}
            )
        )

    def set_allocatable(self, node, chips):
        self.patch("node", node, {"status": {"allocatable": {CHIP: str(chips)}}}, subresource="status")

    def hand_out_chips(self, replicas):
        """Does the Device Plugin's part for a bare node. Gives the pods' names, by chip."""

        def placed():
            pods = [pod["metadata"]["name"] for pod in self.items("pods") if pod["spec"].get("nodeName")]
            return pods if len(pods) == replicas else None

        pods = until(placed)
        for chip, pod in enumerate(pods):
            self.patch(
                "pod", pod, {"metadata": {"annotations": {"huawei.com/AscendReal": f"Ascend910-{chip}"}}}
            )
        return pods

    def mark_ready(self, pod):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.patch("pod", pod, {"status": status}, subresource="status")

    def terminating(self):
        return {
            pod["metadata"]["name"] for pod in self.items("pods") if "deletionTimestamp" in pod["metadata"]
        }

    def pods_by_node(self, namespace):
        """The pod of a namespace on each node. A new pod of a DaemonSet has no node until it is scheduled."""
        pods = self.items("pods", namespace)
        return {pod["spec"]["nodeName"]: pod for pod in pods if "nodeName" in pod["spec"]}

    def running(self, pods=None):
        """The running pods. A pod that a kubelet has given chips counts once its annotations name them."""
        return [
            RunningPod(
                pod["metadata"]["name"],
                pod["metadata"]["uid"],
                pod["spec"]["nodeName"],
                _recorded_chips(pod).split(","),
                pod["metadata"].get("labels", {}),
            )
            for pod in (self.items("pods") if pods is None else pods)
            if pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
            and not _awaits_annotations(pod)
        ]

    def until_running(self, replicas):
        """The pods, by name, once exactly that many exist and all run."""

        def all_running():
            pods = [pod for pod in self.items("pods") if pod["status"]["phase"] != "Failed"]
            return [running] if len(running := self.running(pods)) == len(pods) == replicas else None

        return until(all_running)[0]

    def kubeconfig_as(self, user, folder):
        config = json.loads(self.home.kubeconfig.read_text())
        config["users"][0]["user"]["as"] = user
        (folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return folder / f"{user}.kubeconfig"

    def install(self, *options):
        """Applies the account that `install` prints, and gives a kubeconfig of it."""
        printed = CliRunner().invoke(app, ["install", "https://example.com/a.git", "-o", "json", *options])
        return self.apply_account(json.loads(printed.stdout)["items"])

    def apply_account(self, bodies):
        """Applies the account and the roles among the objects that `install` printed."""
        for body in bodies:
            if body["kind"] not in ("Deployment", "PodDisruptionBudget", "Service"):
                self.server_side_apply(body)
        [account] = (body["metadata"]["name"] for body in bodies if body["kind"] == "ServiceAccount")
        config = json.loads(self.home.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.token_of(account)
        (kubeconfig := self.home.kubeconfig_of(account)).write_text(json.dumps(config))
        lease = {
            "verb": "update",
            "group": "coordination.k8s.io",
            "resource": "leases",
            "namespace": "reconciler-system",
        }
        until(lambda: self.may(account, lease) and self.may(account, {"verb": "list", "resource": "pods"}))
        return kubeconfig

    def token_of(self, account):
        path = self.api.path("serviceaccount", "reconciler-system", account)
        return self.api.request("POST", f"{path}/token", {"spec": {"expirationSeconds": 86400}})["status"][
            "token"
        ]

    def may(self, account, what):
        spec = {"user": f"system:serviceaccount:reconciler-system:{account}", "resourceAttributes": what}
        return self.api.request("POST", self.api.path("subjectaccessreviews", ""), {"spec": spec})["status"][
            "allowed"
        ]

    def server_side_apply(self, body, query=""):
        path = self.api.path(
            body["kind"].lower(), body["metadata"].get("namespace"), body["metadata"]["name"]
        )
        query = f"?fieldManager=test&force=true&fieldValidation=Strict{query}"
        return self.api.request("PATCH", path + query, body, content="application/apply-patch+yaml")

    def restart_api_server(self):
        """Kills it, and waits for the next one. Gives the size of the audit log in between."""
        supervisor = psutil.Process(int(self.home.lock.read_text()))
        [server] = (each for each in supervisor.children() if each.name() == "kube-apiserver")
        supervisor.send_signal(signal.SIGUSR1)
        until(lambda: not server.is_running())
        logged = self.home.audit_log.stat().st_size

        def answers():
            with suppress(urllib3.exceptions.HTTPError, AssertionError):
                return self.api.request("GET", "/readyz", accept="*/*") and self.items("nodes")

        until(answers, 120)
        return logged

    @contextmanager
    def audited(self):
        """Fills a list with the requests that the reconciler makes during the block."""
        start, requests = self.home.audit_log.stat().st_size, Requests()
        requests.start = start
        yield requests
        with self.home.audit_log.open("rb") as log:
            log.seek(start)
            events = map(json.loads, log.read().split(b"\n")[:-1])
        requests += [event for event in events if event["userAgent"] == "npu-reconciler"]

    @contextmanager
    def ending_pods(self, phase_of=lambda pod: "Succeeded"):
        """Ends each pod as soon as it is made, as a kubelet would when its command exits."""
        over = threading.Event()

        def end():
            while not over.wait(0.05):
                for pod in self.items("pods"):
                    if pod["status"]["phase"] == "Pending" and (phase := phase_of(pod)):
                        path = self.api.path("pod", self.namespace, pod["metadata"]["name"])
                        self.api.request("PATCH", f"{path}/status", {"status": {"phase": phase}})

        with ThreadPoolExecutor() as pool:
            ending = pool.submit(end)
            try:
                yield
            finally:
                over.set()
            ending.result()

    def clean(self):
        # The namespace stays: to delete one costs its controller hundreds of requests.
        for kind in _CLEANED:
            self.delete(kind)
        for name in self.names("services"):  # an old server cannot delete all Services with one request
            self.delete("service", name)
        for kind in ("configmaps", "leases", "secrets"):
            self.delete(kind, namespace="reconciler-system")
        for namespace in ("kube-system", "mindx-dl"):
            for each in self.items("configmaps", namespace):
                if "info-" in each["metadata"]["name"]:
                    self.delete("configmap", each["metadata"]["name"], namespace)


class Requests(list):
    @property
    def writes(self):
        return [
            _brief(each) for each in self if each["verb"] not in READS and "dryRun" not in each["requestURI"]
        ]

    @property
    def object_writes(self):
        """The writes other than those of the sync Lease and the inventory."""
        return [write for write in self.writes if write[2] not in ("sync-default", "inventory-default")]

    @property
    def dry_runs(self):
        return [each["objectRef"]["name"] for each in self if "dryRun" in each["requestURI"]]


def _awaits_annotations(pod):
    limits = (container["resources"].get("limits", {}) for container in pod["spec"]["containers"])
    # A pod with a static vNPU, such as Ascend310P-2c, never gets the annotation.
    has_chips = any(
        name.startswith("huawei.com/") and not name.endswith("-2c") for names in limits for name in names
    )
    return has_chips and "containerStatuses" in pod["status"] and not _recorded_chips(pod)


def _recorded_chips(pod):
    """The names of a pod's chips, with commas between them. On HAMi, their IDs."""
    annotations = pod["metadata"].get("annotations", {})
    if text := annotations.get("cce.kubectl.kubernetes.io/ascend-1980-configuration"):
        return ",".join(f"ascend-1980-{device['device_id']}" for device in json.loads(text)["devices"])
    for key, text in annotations.items():
        if key.endswith("-devices-allocated"):
            return ",".join(re.findall("([^,:;]+),Ascend", text))
    return annotations.get("huawei.com/AscendReal", "")


def _brief(event):
    target = event["objectRef"]
    return (
        event["verb"],
        "/".join(filter(None, (target["resource"], target.get("subresource")))),
        target.get("name"),
    )
