"""A node with a real kubelet and containerd, in namespaces of its own."""

import shutil
from pathlib import Path

import psutil

from tests.support.real_nodes.cgroups import hierarchies
from tests.support.real_nodes.enclosure import BRIDGE, GATEWAY, NODE_ROOT, PATH, checked
from tests.support.real_nodes.node_files import node_files

_ENVIRONMENT = {"PATH": f"/opt/node/usr/bin:/opt/node/usr/sbin:{PATH}"}
_NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid")


class Node:
    def __init__(self, name, number, enclosure, control_plane, programs):
        self.name = name
        self.address = f"10.77.0.{10 + number}"
        self.root = enclosure.folder / name  # its disk, which survives a reboot
        self._pod_range = f"10.78.{number}.0/24"
        self._link = f"node{number}"
        self._enclosure = enclosure
        self._programs = programs
        self._cgroup = enclosure.cgroup.child(name)
        self._init = None
        self._kubelet = None
        for path, text in node_files(name, self._pod_range, control_plane).items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)
        (self.root / "var/lib").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("boot.sh"), self.root)
        checked(["chown", "--recursive", f"{NODE_ROOT}:{NODE_ROOT}", self.root])

    @property
    def is_on(self):
        return self._init is not None

    @property
    def kubelet_runs(self):
        return self._kubelet is not None and self._kubelet.poll() is None

    def power_on(self):
        """Boot the node, and start containerd and the kubelet. The node is not Ready yet."""
        self._boot()
        self._connect()
        containerd = self.start("containerd", "containerd")
        socket = self.path("/run/containerd/containerd.sock")
        self._enclosure.wait_for(socket.exists, f"{self.name}-containerd", containerd)
        self.start_kubelet()

    def power_off(self):
        """Kill every process of the node at once, as a loss of power does."""
        self._enclosure.ip(f"link delete {self._link}")
        self._init.kill()
        self._cgroup.remove()
        self._kubelet.wait()
        self._init = None

    def start_kubelet(self):
        self._kubelet = self.start(
            "kubelet",
            "kubelet",
            "--config=/etc/kubernetes/kubelet.json",
            "--kubeconfig=/etc/kubernetes/kubeconfig",
            f"--node-ip={self.address}",
        )

    def stop_kubelet(self):
        """Stop the kubelet alone. The containers keep running."""
        [kubelet] = psutil.Process(self._kubelet.pid).children()
        kubelet.terminate()
        self._kubelet.wait()

    def import_image(self, archive):
        with archive.open("rb") as stream:
            self.run("ctr", "--namespace=k8s.io", "images", "import", "-", stdin=stream)

    def copy_images_from(self, other):
        """Before the first boot, copy the images of a node that runs no pod. An import is much slower."""
        store, copy = other.root / "var/lib/containerd", self.root / "var/lib/containerd"
        checked(["cp", "--archive", "--link", store, copy])
        # Layers never change, so the nodes can share them. Each needs databases of its own.
        for database in store.glob("*/*.db"):
            checked(["cp", "--archive", "--remove-destination", database, copy / database.relative_to(store)])

    def path(self, path):
        """Return where this machine sees a path of the running node, including those in /run and /dev."""
        return Path(f"/proc/{self._init.pid}/root{path}")

    def run(self, *command, **options):
        """Run a command as the node's root, and return what it printed."""
        return checked(self._cgroup.joined(self._entered(command)), env=_ENVIRONMENT, **options)

    def start(self, name, *command):
        """Start a command as the node's root, with its output in the log NODE-`name`."""
        return self._enclosure.spawn(
            f"{self.name}-{name}", self._entered(command), self._cgroup, env=_ENVIRONMENT
        )

    def _entered(self, command):
        return ["nsenter", f"--target={self._init.pid}", "--user", *_NAMESPACES, *command]

    def _boot(self):
        self._cgroup.create(NODE_ROOT)
        mounts = (f"{point.name}:{options}" for point, options in hierarchies().items())
        command = [
            *("nsenter", f"--target={self._enclosure.pid}", "--user", "unshare", *_NAMESPACES, "--fork"),
            *("sh", self.root / "boot.sh", self.name, self.root, self._programs, *mounts),
        ]
        log = f"{self.name}-boot"
        parent = self._enclosure.spawn(log, command, self._cgroup, env=_ENVIRONMENT)

        def booted():
            children = psutil.Process(parent.pid).children()
            return [child for child in children if Path(f"/proc/{child.pid}/root/run/booted").exists()]

        [self._init] = self._enclosure.wait_for(booted, log, parent)

    def _connect(self):
        # A fixed MAC, so that the neighbors' ARP entries are still right after a reboot.
        mac = f"02:00:00:00:01:{int(self.address.rpartition('.')[2]):02x}"
        self._enclosure.ip(
            f"link add {self._link} type veth peer name eth0 address {mac} netns {self._init.pid}",
            f"link set {self._link} master {BRIDGE} up",
            f"route replace {self._pod_range} via {self.address}",
        )
        commands = (
            "link set lo up",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            f"route add default via {GATEWAY}",
        )
        self.run("ip", "-batch", "-", input="\n".join(commands))
