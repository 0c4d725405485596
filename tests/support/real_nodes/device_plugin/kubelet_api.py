"""Offers the chips to the kubelet, with the two defects that the vendor's plugin was seen to have.

It offers every chip as healthy for a second after its start. And a change of health while the kubelet is down
is lost: the kubelet is given the old list when it returns.
"""

import json
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import api_pb2 as api
import api_pb2_grpc as services
import driver
import grpc

_FOLDER = Path("/var/lib/kubelet/device-plugins")
_SOCKET = _FOLDER / "Ascend910.sock"
_ALL_HEALTHY_SECONDS = 1


class DevicePlugin(services.DevicePluginServicer):
    def __init__(self):
        self._server = None
        self._is_registered = False
        self._streams = []
        self._first_offer_at = None
        self._seen = set()  # the unhealthy chips, as last read from the driver
        self._offered = set()  # the unhealthy chips, as last sent to a kubelet

    def keep_registered(self):
        """Register with the kubelet. A kubelet that starts deletes the socket, to ask for that again."""
        if not (self._server and _SOCKET.exists()):
            if self._server:
                self._server.stop(None).wait()
            self._server = grpc.server(ThreadPoolExecutor(4))
            services.add_DevicePluginServicer_to_server(self, self._server)
            self._server.add_insecure_port(f"unix://{_SOCKET}")
            self._server.start()
            self._is_registered = False
        if not self._is_registered:
            self._is_registered = _register()

    def update(self, unhealthy):
        if self._is_starting() or unhealthy == self._seen:
            return
        self._seen = unhealthy
        for stream in list(self._streams):
            self._offered = unhealthy
            stream.put(unhealthy)

    def _is_starting(self):
        if self._first_offer_at is None or driver.start_is_held():
            return True
        return time.monotonic() < self._first_offer_at + _ALL_HEALTHY_SECONDS

    def GetDevicePluginOptions(self, request, context):  # noqa: N802
        return api.Empty()

    def ListAndWatch(self, request, context):  # noqa: N802
        stream = queue.SimpleQueue()
        stream.put(self._offered)
        self._streams.append(stream)
        self._first_offer_at = self._first_offer_at or time.monotonic()

        def close():
            self._streams.remove(stream)
            stream.put(None)
            driver.record("disconnect")

        context.add_callback(close)
        for unhealthy in iter(stream.get, None):
            health = {chip: "Unhealthy" if chip in unhealthy else "Healthy" for chip in driver.CHIPS}
            yield api.DeviceList(devices=[{"id": chip, "health": health[chip]} for chip in driver.CHIPS])

    def Allocate(self, request, context):  # noqa: N802
        response = api.AllocateResponse()
        for container in request.containers:
            chips = sorted(container.device_ids)
            driver.record("allocate", chips=chips, faulty=sorted(driver.faults().keys() & chips))
            numbers = ",".join(chip.rpartition("-")[2] for chip in chips)
            response.containers.add(envs={"ASCEND_VISIBLE_DEVICES": numbers})
        return response


def chips_by_pod():
    """Return the chips that the kubelet has given to each pod, by the pod's UID."""
    checkpoint = _FOLDER / "kubelet_internal_checkpoint"
    entries = json.loads(checkpoint.read_text())["Data"]["PodDeviceEntries"] if checkpoint.exists() else None
    chips = {}
    for entry in entries or []:
        for of_numa_node in entry["DeviceIDs"].values():
            chips.setdefault(entry["PodUID"], []).extend(of_numa_node)
    return chips


def _register():
    request = api.RegisterRequest(version="v1beta1", endpoint=_SOCKET.name, resource_name=driver.RESOURCE)
    with grpc.insecure_channel(f"unix://{_FOLDER}/kubelet.sock") as channel:
        try:
            services.RegistrationStub(channel).Register(request, timeout=30)
        except grpc.RpcError:
            return False
    return True
