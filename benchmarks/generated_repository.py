"""Generates git repositories of a given size, with one file of five objects for each service."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.minimal_client import Json
from reconciler.report.yaml_output import dumps

OBJECTS_PER_SERVICE = 5


def service_objects(namespace: str, number: int, release: int = 0) -> list[Json]:
    """Return the objects of one service. A new `release` changes exactly one of them."""
    name = f"app-{number:04}"
    # Include Flux's labels, so that `flux diff` also finds no change.
    labels = {
        "app": name,
        **{f"kustomize.toolkit.fluxcd.io/{key}": namespace for key in ("name", "namespace")},
    }

    def body(api_version: str, kind: str, suffix: str = "", **fields: object) -> Json:
        metadata = {"name": name + suffix, "namespace": namespace, "labels": labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    container = {
        "name": "main",
        "image": f"example.com/{name}:1",
        "ports": [{"containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"serviceAccountName": name, "containers": [container]},
    }
    return [
        body("v1", "ServiceAccount"),
        body("v1", "ConfigMap", data={"RELEASE": f"r{release}", "LOG_LEVEL": "info"}),
        body("v1", "ConfigMap", "-files", data={"app.conf": "listen 8080\nworkers 4\ntimeout 30\n"}),
        body("v1", "Service", spec={"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}),
        body(
            "apps/v1",
            "Deployment",
            spec={"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template},
        ),
    ]


class GeneratedRepository:
    """A git repository of generated services. Its name is also the namespace of its objects."""

    def __init__(self, parent: Path, name: str, objects: int) -> None:
        self.name = name
        self.path = parent / name
        self.manifests = self.path / "desired-state"
        self.services = objects // OBJECTS_PER_SERVICE
        self.manifests.mkdir(parents=True)
        self._git("init", "--initial-branch=main")
        (self.path / "reconciler.yaml").write_text(f"name: {name}\n")
        self.release(range(self.services), 0)

    @property
    def bodies(self) -> list[Json]:
        return [body for number in range(self.services) for body in service_objects(self.name, number)]

    def release(self, numbers: Iterable[int], release: int) -> str:
        """Change one object in each of these services, commit, and return the commit's hash."""
        for number in numbers:
            self.write(f"app-{number:04}", service_objects(self.name, number, release))
        return self.commit()

    def write(self, stem: str, bodies: Iterable[Json]) -> None:
        (self.manifests / f"{stem}.yaml").write_text(dumps(bodies))

    def commit(self) -> str:
        self._git("add", "--all")
        self._git("commit", "--allow-empty", "--message=change")
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", *arguments]
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(command, cwd=self.path, env=env, text=True).strip()
