"""Says what to run when the daemon finds that its application is synced from another source.

The general advice, to give `--adopt`, does not help with the Deployment that `install` prints: nobody types
that command line, and the option should not stay in it.
"""

import os
import shlex
from contextlib import suppress

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig, labels_of
from reconciler.core.resources import DEPLOYMENTS, PODS
from reconciler.daemon.install_manifests import APP
from reconciler.desired.source import git_urls
from reconciler.desired.source.repository import Repository
from reconciler.kube.client import Client
from reconciler.targets.connected_targets import ConnectedTargets
from reconciler.targets.source_check import OtherSource

_INSTANCE_LABEL = "app.kubernetes.io/instance"
_KUBECTL = f"kubectl -n {well_known.STATE_NAMESPACE}"


async def with_commands(failure: OtherSource, targets: ConnectedTargets, repository: Repository) -> Failure:
    """Return `failure`, with the commands that switch the application to this daemon's source."""
    if targets.client is None or len(targets.connections) > 1:
        return failure  # such a daemon was not installed by `install`
    deployment = leader = None
    with suppress(Failure):
        leader = await targets.primary.sync_leader(failure.application)
        deployment = await _own_deployment(targets.client)
    holder = leader.identity if leader else ""
    commands = _sync_command(repository, failure.application)
    if deployment:
        name = deployment["metadata"]["name"]
        if _is_pod_of(holder, name):  # `sync` needs the Lease
            scale = f"{_KUBECTL} scale deployment/{name} --replicas="
            wait = f"{_KUBECTL} wait --for=delete pod -l {_INSTANCE_LABEL}={name} --timeout=60s"
            commands = f"{scale}0; {wait}; {commands}; {scale}{dig(deployment, 'spec', 'replicas') or 1}"
            holder = ""
        else:  # the kubelet would wait for up to five minutes before it starts the containers again
            commands += f" && {_KUBECTL} rollout restart deployment/{name}"
    first = f"stop {holder}, which holds the sync Lease, and " if holder else ""
    return Failure(
        failure.finding.rule,
        f"{failure.problem}; to keep both sources, give this loop another --name; "
        "to apply the new source now, and prune the objects that it does not declare, "
        f"{first}use your kubeconfig for this cluster to run: {commands}",
    )


def _sync_command(repository: Repository, application: str) -> str:
    request = repository.request
    url = git_urls.redact(request.repo) if git_urls.has_secret(request.repo) else request.repo
    given = [
        ("rev", request.rev),
        *(("path", path) for path in request.paths),
        ("config", request.config),
        ("name", application),
    ]
    options = (f"--{option}={value}" for option, value in given if value)
    return shlex.join(["reconciler", "sync", str(repository.folder or url), *options, "--adopt"])


async def _own_deployment(client: Client) -> Json | None:
    """Return the Deployment from `install` that runs this process, or None if there is none."""
    pod_name = os.environ.get("HOSTNAME", "")
    pod = await client.get(PODS, well_known.STATE_NAMESPACE, pod_name) if pod_name.startswith(APP) else None
    name = labels_of(pod or {}).get(_INSTANCE_LABEL)
    return await client.get(DEPLOYMENTS, well_known.STATE_NAMESPACE, name) if name else None


def _is_pod_of(holder: str, deployment: str) -> bool:
    """Return whether `holder`, which has the form HOST-pidN-RANDOM, runs in a pod of `deployment`."""
    host = holder.rpartition("-pid")[0]
    # A pod's name is DEPLOYMENT-HASH-RANDOM, and the part before RANDOM is cut at 58 characters.
    return host.startswith(f"{deployment}-") and host.removeprefix(f"{deployment}-").count("-") <= 1
