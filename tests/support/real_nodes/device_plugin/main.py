"""A device plugin for eight chips that do not exist. It runs in a pod, and behaves as the vendor's does."""

import os
import signal
import threading
import time
from pathlib import Path

import driver
import kubelet_api
import urllib3
import vendor_formats

_NODE = os.environ["NODE_NAME"]
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REWRITE_EVERY = 300  # seconds between two reports, when nothing changes
_ANNOTATE_AFTER = 1  # seconds from seeing a pod's chips to annotating it, so that it is usually Ready first

_api_server = urllib3.HTTPSConnectionPool(
    os.environ["KUBERNETES_SERVICE_HOST"], 443, ca_certs=str(_ACCOUNT / "ca.crt"), maxsize=2
)


def _request(method, path, body=None, patch="merge-patch+json"):
    token = (_ACCOUNT / "token").read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{patch}"}
    response = _api_server.request(method, f"/api/v1/{path}", json=body, headers=headers)
    if response.status >= 300 and response.status != 404:  # a pod may be deleted at any time
        raise RuntimeError(f"{method} {path}: {response.data}")
    return response.json()


class PodAnnotator(threading.Thread):
    """Writes each pod's chips to its annotations, and keeps the set of the chips in use."""

    def __init__(self):
        super().__init__(daemon=True)
        self.busy = set()

    def run(self):
        while True:
            given = kubelet_api.chips_by_pod()
            time.sleep(_ANNOTATE_AFTER)
            busy = set()
            for pod in _request("GET", f"pods?fieldSelector=spec.nodeName={_NODE}")["items"]:
                metadata = pod["metadata"]
                if metadata["uid"] not in given or pod["status"]["phase"] in ("Failed", "Succeeded"):
                    continue
                chips = sorted(given[metadata["uid"]])
                busy.update(chips)
                if vendor_formats.REAL_CHIPS not in metadata.get("annotations", {}):
                    patch = {"metadata": {"annotations": vendor_formats.pod_annotations(pod, chips)}}
                    _request("PATCH", f"namespaces/{metadata['namespace']}/pods/{metadata['name']}", patch)
            self.busy = busy


def _report(faults, busy):
    body = vendor_formats.device_info(_NODE, faults, busy)
    path = f"namespaces/kube-system/configmaps/{body['metadata']['name']}"
    driver.record("report", unhealthy=sorted(faults))
    _request("PATCH", f"{path}?fieldManager=device-plugin&force=true", body, "apply-patch+yaml")


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    _request("PATCH", f"nodes/{_NODE}", {"metadata": vendor_formats.node_metadata()})
    plugin, annotator = kubelet_api.DevicePlugin(), PodAnnotator()
    annotator.start()
    reported, rewrite_at = None, 0
    while annotator.is_alive():
        plugin.keep_registered()
        faults, busy = driver.faults(), annotator.busy
        plugin.update(set(faults))
        if (faults, busy) != reported or time.monotonic() > rewrite_at:
            _report(faults, busy)
            reported, rewrite_at = (faults, busy), time.monotonic() + _REWRITE_EVERY
        time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    main()
