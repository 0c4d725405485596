"""The configuration files of a node: those of containerd, its network plugin and the kubelet."""

import json
import uuid

from tests.support.real_nodes.images import BUSYBOX

_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
# A user namespace allows none of these three.
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/node/usr/lib/cni"
conf_dir = "/etc/cni/net.d"
"""

# nodeStatusUpdateFrequency keeps its default of 10 s, because that delay of `allocatable` is under test.
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "10Mi"},
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.pem"}},
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "nodeLeaseDurationSeconds": 12,  # renewed every 3 s, for the control plane's short grace period
}


def node_files(name, pod_range, control_plane):
    """Return the text of each file, by its path on the node."""
    addresses = {
        "type": "host-local",
        "subnet": pod_range,
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni-addresses",
    }
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    return {
        "etc/passwd": "root:x:0:0::/:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/hosts": f"127.0.0.1 localhost {name}\n",
        "etc/resolv.conf": "",
        "etc/os-release": 'PRETTY_NAME="Test node"\n',
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/containerd/config.toml": _CONTAINERD,
        "etc/cni/net.d/pods.conflist": json.dumps(
            {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        ),
        "etc/kubernetes/ca.pem": control_plane.authority.cert_pem.bytes().decode(),
        "etc/kubernetes/kubeconfig": control_plane.kubeconfig_for_node(name),
        "etc/kubernetes/kubelet.json": json.dumps(_KUBELET),
    }
