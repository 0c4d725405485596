"""Measures a first `sync`, a `plan` with no changes, and one change under `run`."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain, permutations
from statistics import median

from benchmarks.generated_repository import GeneratedRepository
from benchmarks.harness import MINIMAL_CLIENT, RECONCILER, Harness, format_seconds

_ROUNDS, _CHANGES = 3, 15
_DIFF = ("kubectl", "diff", "--server-side", "--filename")
# `flux diff` reads its Kustomization from the cluster. No Flux controller runs.
_ANY_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_FLUX_CRD = {
    "metadata": {"name": "kustomizations.kustomize.toolkit.fluxcd.io"},
    "spec": {
        "group": "kustomize.toolkit.fluxcd.io",
        "scope": "Namespaced",
        "names": {"kind": "Kustomization", "plural": "kustomizations"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": _ANY_SCHEMA}],
    },
}


async def first_sync(harness: Harness) -> None:
    """Compare the first sync of 1,000 objects with kubectl and with the minimal client."""

    async def by_sync(repository: GeneratedRepository) -> float:
        return await harness.time_command(*RECONCILER, "sync", repository.path)

    async def by_kubectl(repository: GeneratedRepository) -> float:
        diff = await harness.time_command(*_DIFF, repository.manifests, expect=1)
        return diff + await harness.time_command("kubectl", "apply", *_DIFF[2:], repository.manifests)

    async def by_minimal_client(repository: GeneratedRepository) -> float:
        # Send workloads last, as a sync does, because their controllers slow down later requests.
        bodies = sorted(repository.bodies, key=lambda body: (body["kind"] == "Deployment", body["kind"]))
        file = repository.path / "objects.json"
        file.write_text(json.dumps(bodies))
        return await harness.time_command(*MINIMAL_CLIENT, "apply", file)

    # Run the clients in every order, because the control plane gets slower as it fills.
    clients = (by_sync, by_kubectl, by_minimal_client)
    samples = defaultdict(list)
    for turn, client in enumerate(chain.from_iterable(permutations(clients))):
        samples[client].append(await client(await harness.new_repository(f"first-{turn}", 1000)))
    ours, kubectl, bare = (samples[client] for client in clients)
    work = "First `sync`, 1,000 objects"
    seconds = median(ours)
    gain = median(kubectl) / seconds
    cost = seconds / median(bare)
    peer = f"`kubectl diff`, then `apply`: {format_seconds(median(kubectl))}"
    harness.report(work, format_seconds(seconds), peer, f"{gain:.1f}x faster", "2x", met=gain >= 2)
    harness.report(
        "",
        "",
        f"bare client: {format_seconds(median(bare))}",
        f"{cost:.2f}x its time",
        "1.3x",
        met=cost <= 1.3,
    )


async def plan(harness: Harness) -> None:
    """Compare a plan that finds no change with `kubectl diff` and `flux diff`."""
    await harness.api.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _FLUX_CRD)
    for objects, target, rounds in ((1000, 4, _ROUNDS), (10_000, 10, 1)):
        repository = await harness.synced_repository(objects)
        ours = median(
            [await harness.time_command(*RECONCILER, "plan", repository.path) for _ in range(_ROUNDS)]
        )
        peers = {
            "`kubectl diff --server-side`": (*_DIFF, repository.manifests),
            "with `--concurrency 8`": (*_DIFF, repository.manifests, "--concurrency=8"),
            "`flux diff kustomization`": await _prepare_flux_diff(harness, repository),
        }
        for index, (peer, command) in enumerate(peers.items()):
            theirs = median([await harness.time_command(*command) for _ in range(rounds)])
            head = (
                ("", "") if index else (f"`plan`, {objects:,} objects, nothing changed", format_seconds(ours))
            )
            result = f"{theirs / ours:.1f}x faster"
            goal = "" if index else f"{target}x"
            harness.report(
                *head, f"{peer}: {format_seconds(theirs)}", result, goal, met=theirs / ours >= target
            )


async def one_change(harness: Harness) -> None:
    """Compare the cost of one change in a large repository with its cost in a small one."""
    among_few, among_many = [
        await _time_changes(harness, await harness.synced_repository(size)) for size in (100, 10_000)
    ]
    for verb, (large, many) in among_many.items():
        small, few = among_few[verb]
        harness.report(
            f"`run`, one object {verb} among 10,000",
            f"{format_seconds(large)}, {many} requests",
            f"among 100: {format_seconds(small)}, {few} requests",
            f"{large / small:.1f}x its time",
            "2x, and as many requests",
            met=large <= 2 * small and few == many,
        )


async def _time_changes(harness: Harness, repository: GeneratedRepository) -> dict[str, tuple[float, int]]:
    """Return the median seconds and the median number of requests for each kind of change.

    The time runs from the webhook until the commit is logged as synced. Requests are counted for two more
    seconds.
    """
    samples = defaultdict(list)

    def added() -> str:
        metadata = {"namespace": repository.name, "name": "extra"}
        repository.write("extra", [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}])
        return repository.commit()

    def deleted() -> str:
        (repository.manifests / "extra.yaml").unlink()
        return repository.commit()

    async with harness.reconciler_loop(repository) as loop:
        for number in range(_CHANGES):
            edits: dict[str, Callable[[], str]] = {
                "changed": partial(repository.release, [number], time.time_ns()),
                "added": added,
                "deleted": deleted,
            }
            for verb, edit in edits.items():
                commit = edit()
                await harness.wait_until_idle()
                with harness.audited() as audit:
                    started = time.perf_counter()
                    await loop.send_webhook()
                    synced_at, _ = await loop.wait_for_log(f"synced {commit[:7]}")
                    seconds = synced_at - started
                    await asyncio.sleep(2)
                requests = sum(
                    count
                    for (request_verb, kind), count in audit.items()
                    if request_verb != "watch" and kind != "leases"
                )
                samples[verb].append((seconds, requests))
    return {
        verb: (median(seconds for seconds, _ in measured), int(median(requests for _, requests in measured)))
        for verb, measured in samples.items()
    }


async def _prepare_flux_diff(harness: Harness, repository: GeneratedRepository) -> tuple[str, ...]:
    """Create the Kustomization that `flux diff` needs, and return the command."""
    name = repository.name
    version = "kustomize.toolkit.fluxcd.io/v1"
    spec = {"interval": "1h", "prune": True, "sourceRef": {"kind": "GitRepository", "name": name}}
    body = {"apiVersion": version, "kind": "Kustomization", "metadata": {"name": name}, "spec": spec}
    await harness.api.send("POST", f"/apis/{version}/namespaces/{name}/kustomizations", body)
    options = (
        f"--namespace={name}",
        f"--path={repository.manifests}",
        "--progress-bar=false",
        "--timeout=1h",
    )
    return "flux", "diff", "kustomization", name, *options
