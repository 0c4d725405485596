"""Runs the sandbox's etcd, kube-apiserver, kube-controller-manager and kube-scheduler on this machine."""

import asyncio
import base64
import json
import random
import secrets
import socket
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path

import trustme

from reconciler.core.errors import Failure
from reconciler.core.kubernetes_version import KubernetesVersion
from reconciler.core.resources import NAMESPACES, SERVICE_ACCOUNTS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.sandbox.processes import last_lines, spawn
from reconciler.sandbox.settings import SandboxFolder, SandboxSettings

SIMULATOR_USER = "simulator"

_LOOPBACK = "127.0.0.1"
# Unix sockets in the sandbox's private folder, so that other users of the machine cannot connect.
# etcd requires their names to look like host:port.
_ETCD, _ETCD_PEER = "unix://etcd:1", "unix://etcd:2"
_START_TIMEOUT = 90
_PORT_FLAG_REMOVED_IN = KubernetesVersion(1, 24)
_INTERNAL_USERS = ("kube-controller-manager", "kube-scheduler", SIMULATOR_USER)
# Log each request when it arrives, so that it is in the audit log before its sender gets the response.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "None", "users": ["system:apiserver", *_INTERNAL_USERS]}, {"level": "Metadata"}],
}


class ControlPlane:
    """Starts, monitors and stops the processes of the sandbox's Kubernetes control plane.

    Each process inherits the file descriptor `lock`. So the sandbox's lock file stays locked until all the
    processes have exited.
    """

    def __init__(self, home: SandboxFolder, settings: SandboxSettings, lock: int) -> None:
        self._home = home
        self._settings = settings
        self._lock = lock
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        [self._api_port] = free_ports(1)
        self._ca, self._cert, self._key = home.authority, home.certificate, home.private_key

    async def start(self) -> None:
        """Start etcd and the Kubernetes programs, and wait until the control plane is ready."""
        self._write_credentials()
        self._start_etcd()
        self._start_api_server()
        async with Client.connect(str(self._home.kubeconfig_of(SIMULATOR_USER))) as client:
            await self._wait_until_ready("kube-apiserver", lambda: client.get(NAMESPACES, "", "kube-system"))
            # The controller manager exits if the API server is not healthy within ten seconds.
            await self._wait_until_ready("kube-apiserver", client.is_healthy)
            self._start_controllers(await client.server_version())
            await self._wait_until_ready(
                "kube-controller-manager", lambda: client.get(SERVICE_ACCOUNTS, "default", "default")
            )

    def check_processes(self) -> None:
        """Raise `Failure` if one of the control plane's programs has exited."""
        for program, process in self._processes.items():
            if process.poll() is not None:
                log = self._home.log_of(program)
                raise Failure(
                    "sandbox",
                    f"{program} exited with code {process.returncode}; see {log}:\n{last_lines(log)}",
                )

    def restart_api_server(self) -> None:
        """Kill and restart the API server, to simulate a crash. The data is kept, and every watch ends."""
        self._processes["kube-apiserver"].kill()
        self._processes["kube-apiserver"].wait()
        self._start_api_server()

    def stop(self) -> None:
        # A graceful shutdown is not needed, because the data is deleted anyway.
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()

    async def _wait_until_ready(self, program: str, ready: Callable[[], Awaitable[object]]) -> None:
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                while True:
                    self.check_processes()
                    try:
                        if await ready():
                            return
                    except (Unreachable, ApiError):
                        pass
                    await asyncio.sleep(0.05)
        except TimeoutError:
            message = f"{program} was not ready after {_START_TIMEOUT}s; see {self._home.log_of(program)}"
            raise Failure("sandbox", message) from None

    def _write_credentials(self) -> None:
        authority = trustme.CA()
        certificate = authority.issue_cert(_LOOPBACK, "localhost")
        authority.cert_pem.write_to_path(self._ca)
        authority.private_key_pem.write_to_path(self._home.run / "ca-key.pem")  # to issue client certificates
        certificate.cert_chain_pems[0].write_to_path(self._cert)
        certificate.private_key_pem.write_to_path(self._key)
        cluster = {
            "server": f"https://{_LOOPBACK}:{self._api_port}",
            "certificate-authority-data": base64.b64encode(authority.cert_pem.bytes()).decode(),
        }
        tokens = {user: secrets.token_hex(24) for user in ("admin", *_INTERNAL_USERS)}
        rows = (f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        (self._home.run / "tokens.csv").write_text("".join(rows))
        for user, token in tokens.items():
            kubeconfig = {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "sandbox",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            }
            self._home.kubeconfig_of(user).write_text(json.dumps(kubeconfig, indent=2))

    def _start_etcd(self) -> None:
        flags = {
            "data-dir": self._home.run / "etcd",
            "listen-client-urls": _ETCD,
            "advertise-client-urls": _ETCD,
            "listen-peer-urls": _ETCD_PEER,
            "initial-advertise-peer-urls": _ETCD_PEER,
            "initial-cluster": f"default={_ETCD_PEER}",
            "heartbeat-interval": 20,
            "election-timeout": 100,
            "unsafe-no-fsync": "true",  # the data is never read after etcd exits
        }
        self._spawn("etcd", flags)

    def _start_api_server(self) -> None:
        flags = {
            "etcd-servers": _ETCD,
            "bind-address": _LOOPBACK,
            "advertise-address": _LOOPBACK,
            "secure-port": self._api_port,
            "endpoint-reconciler-type": "none",  # the endpoint reconciler rejects a loopback address
            "tls-cert-file": self._cert,
            "tls-private-key-file": self._key,
            "token-auth-file": self._home.run / "tokens.csv",
            "client-ca-file": self._ca,
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._key,
            "service-account-signing-key-file": self._key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "allow-privileged": "true",  # the vendor's DaemonSets are privileged
            "disable-admission-plugins": "TaintNodesByCondition",  # no controller would remove the taint
            "audit-policy-file": self._write_json("audit-policy.json", _AUDIT_POLICY),
            "audit-log-path": self._home.audit_log,
            "audit-log-maxsize": 500,
            "audit-log-maxbackup": 1,
        }
        self._spawn("kube-apiserver", flags)

    def _start_controllers(self, version: KubernetesVersion | None) -> None:
        common: dict[str, object] = {"secure-port": 0, "leader-elect": "false"}
        if version and version < _PORT_FLAG_REMOVED_IN:
            common["port"] = 0  # or the programs would serve plain HTTP on every address of this machine
        flags = {
            "kubeconfig": self._home.kubeconfig_of("kube-controller-manager"),
            "controllers": "*,-nodelifecycle",  # nothing renews the nodes' Leases
            "service-account-private-key-file": self._key,
            "root-ca-file": self._ca,
            "flex-volume-plugin-dir": self._home.run / "volume-plugins",
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        self._spawn("kube-controller-manager", common | flags)
        # Flags, because no version of the scheduler's configuration file works with every release.
        self._spawn("kube-scheduler", common | {"kubeconfig": self._home.kubeconfig_of("kube-scheduler")})

    def _write_json(self, name: str, content: object) -> Path:
        (self._home.run / name).write_text(json.dumps(content))
        return self._home.run / name

    def _spawn(self, program: str, flags: dict[str, object]) -> None:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        with self._home.log_of(program).open("ab") as log:
            self._processes[program] = spawn(
                [self._settings.bin_dir / program, *arguments], log, inherit=[self._lock], cwd=self._home.run
            )


def free_ports(number: int) -> list[int]:
    """Return `number` unused TCP ports on 127.0.0.1.

    The ports are below the range that the kernel uses for outgoing connections. So an outgoing connection
    cannot take a port before the caller binds it.
    """
    ports: set[int] = set()
    while len(ports) < number:
        port = random.randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((_LOOPBACK, port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)
