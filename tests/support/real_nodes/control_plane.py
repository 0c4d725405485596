"""A control plane for real kubelets. Unlike the sandbox's, it has the node lifecycle controller."""

import base64
import json
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

import trustme
import urllib3

from tests.support.api import Api
from tests.support.real_nodes.enclosure import API_SERVICE, GATEWAY

# The default is 50 s. This still outlasts a restart of the kubelet, and a reboot.
_NODE_MONITOR_GRACE_PERIOD = "25s"


class ControlPlane:
    """Writes `home.kubeconfig` for this machine, and `inner_kubeconfig` for the cluster's network."""

    def __init__(self, enclosure, home, bin_dir):
        self._enclosure = enclosure
        self._home = home
        self._bin_dir = bin_dir
        self._token = secrets.token_hex(24)
        self.authority = trustme.CA()
        self.inner_kubeconfig = home.run / "inner.kubeconfig"

    def start(self):
        run = self._home.run
        run.mkdir(exist_ok=True)
        ca, cert, key = run / "ca.pem", run / "cert.pem", run / "key.pem"
        # The API server also shows this certificate to the kubelets, for `logs` and `exec`.
        issued = self.authority.issue_cert(
            "127.0.0.1", GATEWAY, API_SERVICE, common_name="apiserver", organization_name="system:masters"
        )
        self.authority.cert_pem.write_to_path(ca)
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        (run / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.inner_kubeconfig.write_text(self._kubeconfig(GATEWAY, {"token": self._token}))
        self._home.kubeconfig.write_text(self._kubeconfig(self._forward(), {"token": self._token}))

        self._start("etcd", {"data-dir": run / "etcd", "unsafe-no-fsync": "true"})
        server = self._start(
            "kube-apiserver",
            {
                "etcd-servers": "http://127.0.0.1:2379",
                "advertise-address": GATEWAY,
                "secure-port": 443,
                "tls-cert-file": cert,
                "tls-private-key-file": key,
                "token-auth-file": run / "tokens.csv",
                "client-ca-file": ca,
                "authorization-mode": "Node,RBAC",
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "service-cluster-ip-range": "10.96.0.0/16",
                "allow-privileged": "true",
                "kubelet-client-certificate": cert,
                "kubelet-client-key": key,
                "kubelet-preferred-address-types": "InternalIP",
            },
        )
        self._enclosure.wait_for(lambda: self._answers("/readyz"), "kube-apiserver", server)
        common = {"kubeconfig": self.inner_kubeconfig, "secure-port": 0, "leader-elect": "false"}
        self._start("kube-scheduler", common)
        controllers = self._start(
            "kube-controller-manager",
            {
                **common,
                "service-account-private-key-file": key,
                "root-ca-file": ca,
                "flex-volume-plugin-dir": run / "volume-plugins",
                "node-monitor-grace-period": _NODE_MONITOR_GRACE_PERIOD,
                "node-monitor-period": "1s",
            },
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self._enclosure.wait_for(lambda: self._answers(account), "kube-controller-manager", controllers)

    def kubeconfig_for_node(self, name):
        issued = self.authority.issue_cert(
            name, common_name=f"system:node:{name}", organization_name="system:nodes"
        )
        user = {
            "client-certificate-data": _encoded(issued.cert_chain_pems[0]),
            "client-key-data": _encoded(issued.private_key_pem),
        }
        return self._kubeconfig(GATEWAY, user)

    def _forward(self):
        """Make the API server reachable from this machine's loopback, and return that address."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            program, descriptor = Path(__file__).with_name("forwarder.py"), listener.fileno()
            self._enclosure.start("forwarder", sys.executable, program, descriptor, pass_fds=[descriptor])
            return f"127.0.0.1:{listener.getsockname()[1]}"

    def _kubeconfig(self, address, user):
        authority = _encoded(self.authority.cert_pem)
        cluster = {"server": f"https://{address}", "certificate-authority-data": authority}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "real-nodes",
                "clusters": [{"name": "real-nodes", "cluster": cluster}],
                "users": [{"name": "user", "user": user}],
                "contexts": [{"name": "real-nodes", "context": {"cluster": "real-nodes", "user": "user"}}],
            }
        )

    def _answers(self, path):
        with suppress(urllib3.exceptions.HTTPError):
            return Api(self._home.kubeconfig).send("GET", path).status == 200

    def _start(self, program, flags):
        arguments = (f"--{flag}={value}" for flag, value in flags.items())
        return self._enclosure.start(program, self._bin_dir / program, *arguments)


def _encoded(pem):
    return base64.b64encode(pem.bytes()).decode()
