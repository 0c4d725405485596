"""The installed loop says what to run when its application is synced from another source."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.objects import config_map, manifest
from tests.support.repo import Repo
from tests.support.waiting import until

pytestmark = pytest.mark.system

STATE = "reconciler-system"
APP = "npu-reconciler-east"
POD = f"{APP}-5d8f7c9b6d-x2x4z"
# The kubelet gives a container its pod's name as the host name.
IN_POD = [
    sys.executable,
    "-c",
    f"import os, socket; os.environ['HOSTNAME'] = {POD!r}; socket.gethostname = lambda: {POD!r}\n"
    "from reconciler.cli.main import main; main()",
]


@pytest.fixture
def install(cli, cluster):
    """A function that applies the Deployment, and returns a function that runs its container's arguments."""

    def apply(*arguments):
        bodies = cli.json("install", *arguments, "--name=east", "--interval=200ms").expect(0).json["items"]
        [deployment] = (body for body in bodies if body["kind"] == "Deployment")
        cluster.server_side_apply(deployment)
        template = deployment["spec"]["template"]
        container = template["spec"]["containers"][0]
        spec = template["spec"] | {"serviceAccountName": "npu-reconciler"}
        metadata = {"namespace": STATE, "labels": template["metadata"]["labels"]}
        cluster.server_side_apply(manifest("v1", "Pod", POD, metadata, spec=spec))
        words = [word.replace("0.0.0.0:8080", "127.0.0.1:0") for word in container["args"]]
        return lambda: cli.start(*words, command=IN_POD)

    yield apply
    for kind in ("deployments", "replicasets", "pods"):
        cluster.delete(kind, namespace=STATE)


def advice(loop):
    loop.says("other-source")
    entries = (json.loads(row) for row in loop.log.splitlines())
    return next(entry["message"] for entry in entries if entry.get("rule") == "other-source")


def follow(message, cluster, bin_dir, folder):
    """Start the commands of the message in a shell, as an administrator on another machine."""
    path = os.pathsep.join((str(Path(sys.executable).parent), str(bin_dir), os.environ["PATH"]))
    env = os.environ | {"PATH": path, "KUBECONFIG": str(cluster.home.kubeconfig), "HOME": str(folder)}
    return subprocess.Popen(["sh", "-c", message.rpartition(" to run: ")[2]], cwd=folder, env=env)


def test_after_a_sync_from_a_laptop_folder(cli, cluster, repo, install, bin_dir, tmp_path):
    repo.write("my apps/a.yaml", config_map("a")).write("unused/b.yaml", config_map("b")).commit()
    cli("sync", repo, "--name=east", "--path=my apps").expect(0)
    remote = Repo(tmp_path / "remote")
    remote.git("fetch", repo.url, "main:live")
    start = install(remote.url, "--rev=live", "--path=my apps")
    loop = start()
    assert loop.process.wait(60) == 2

    assert follow(advice(loop), cluster, bin_dir, tmp_path).wait(60) == 0
    assert "restartedAt" in str(cluster.get("deployment", APP, STATE)["spec"]["template"])
    start().says("synced")
    assert cluster.names("configmaps") == {"a"}


def test_while_a_pod_of_the_deployment_holds_the_lease(cli, cluster, repo, install, bin_dir, tmp_path):
    settings = {"namespace": cluster.namespace, "paths": ["a", "b"]}
    repo.write("a/a.yaml", config_map("a")).write("b/b.yaml", config_map("b"))
    repo.write("reconciler.yaml", settings).commit()
    start = install(repo.url)
    loop = start().says("synced")
    commit = repo.write("reconciler.yaml", settings | {"paths": ["a"]}).commit()
    message = advice(loop)
    until(lambda: "--adopt" in cli("status").out)

    commands = follow(message, cluster, bin_dir, tmp_path)
    until(lambda: cluster.get("deployment", APP, STATE)["spec"]["replicas"] == 0)
    loop.stop()  # as the kubelet would
    cluster.delete("pod", POD, STATE)
    assert commands.wait(90) == 0
    assert cluster.get("deployment", APP, STATE)["spec"]["replicas"] == 2
    start().says(f"synced {commit[:7]}")
    assert cluster.names("configmaps") == {"a"}


def test_a_loop_on_the_laptop_is_named(cli, cluster, repo, install, run, tmp_path):
    repo.write("a.yaml", config_map("a")).commit()
    run(repo, "--name=east").says("synced")
    remote = Repo(tmp_path / "remote")
    remote.git("pull", repo.url, "main")
    assert f"stop {cluster.holder('sync-east')}, which holds" in advice(install(remote.url)())
