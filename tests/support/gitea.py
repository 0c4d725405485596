"""A real Gitea on loopback, over https and ssh. It is a registry of charts too."""

import base64
import getpass
import json
import os
import secrets
import ssl
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import trustme

from reconciler.sandbox.control_plane import free_ports
from tests.support.waiting import until

USER, PASSWORD = "robot", "canary-pass/w@rd-5e1d"
_SETTINGS = """
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://127.0.0.1:{port}/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
CERT_FILE = {folder}/cert.pem
KEY_FILE = {folder}/cert.pem
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_LISTEN_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {folder}/host
SSH_ROOT_PATH = {folder}/ssh
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
"""


class Gitea:
    def __init__(self, folder, programs):
        self.folder = folder
        self.authority = folder / "ca.pem"
        self._programs = programs
        self.port, self.ssh_port = free_ports(2)
        self.host = f"127.0.0.1:{self.port}"

    @contextmanager
    def running(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            self.folder / "cert.pem"
        )
        self.make_key("host")
        settings = _SETTINGS.format(user=getpass.getuser(), **vars(self))
        (self.folder / "app.ini").write_text(settings)
        command = [self._programs / "gitea", "--config", self.folder / "app.ini"]
        env = {
            "PATH": f"{self._programs}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder),
            "USER": getpass.getuser(),
        }
        with (
            (self.folder / "log").open("wb") as log,
            subprocess.Popen([*command, "web"], env=env, stdout=log, stderr=log) as server,
        ):
            try:
                until(lambda: self._is_up(server))
                user = [
                    f"--username={USER}",
                    f"--password={PASSWORD}",
                    "--email=robot@example.com",
                    "--must-change-password=false",
                ]
                subprocess.run(
                    [*command, "admin", "user", "create", *user], env=env, check=True, capture_output=True
                )
                yield self
            finally:
                server.kill()

    def make_key(self, name):
        """The private key's file, and the public key."""
        subprocess.run(
            [
                self._programs / "ssh-keygen",
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-C",
                "test",
                "-f",
                self.folder / name,
            ],
            check=True,
        )
        return self.folder / name, (self.folder / f"{name}.pub").read_text()

    def request(self, method, path, body=None):
        headers = {"Authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        headers["Content-Type"] = (
            "application/octet-stream" if isinstance(body, bytes) else "application/json"
        )
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with self._open(
            urllib.request.Request(f"https://{self.host}{path}", data, headers, method=method)
        ) as answer:
            return json.loads(answer.read() or "null")

    def publish(self, repo):
        """Makes a private repository of it, as its `origin`. Gives the name."""
        name = f"r{secrets.token_hex(4)}"
        self.request("POST", "/api/v1/user/repos", {"name": name, "private": True, "default_branch": "main"})
        repo.git("remote", "add", "origin", self.url_of(name, with_password=True))
        repo.git("push", "origin", "main")
        return name

    def url_of(self, name, with_password=False):
        login = f"{USER}:{urllib.parse.quote(PASSWORD, safe='')}@" if with_password else ""
        return f"https://{login}{self.host}/{USER}/{name}.git"

    def _open(self, request):
        secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.authority))
        return urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(request)

    def _is_up(self, server):
        assert server.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), self._open(f"https://{self.host}/api/healthz"):
            return True
