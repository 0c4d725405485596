"""`plan`, a first `sync`, and one change in `run`."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain, permutations
from statistics import median

from benchmarks.bench import BARE, RECONCILER, Bench, shown
from benchmarks.repository import Repository

_ROUNDS, _CHANGES = 3, 15
_DIFF = ("kubectl", "diff", "--server-side", "--filename")
# `flux diff` reads its Kustomization from the cluster. No controller of Flux runs.
_ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_FLUX_KIND = {
    "metadata": {"name": "kustomizations.kustomize.toolkit.fluxcd.io"},
    "spec": {
        "group": "kustomize.toolkit.fluxcd.io",
        "scope": "Namespaced",
        "names": {"kind": "Kustomization", "plural": "kustomizations"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": _ANYTHING}],
    },
}


async def first_sync(bench: Bench) -> None:
    async def by_sync(repository: Repository) -> float:
        return await bench.timed(*RECONCILER, "sync", repository.path)

    async def by_kubectl(repository: Repository) -> float:
        diff = await bench.timed(*_DIFF, repository.manifests, expect=1)
        return diff + await bench.timed("kubectl", "apply", *_DIFF[2:], repository.manifests)

    async def by_bare_client(repository: Repository) -> float:
        # Workloads last, as in a sync: their controllers take CPU from whatever is sent after them.
        bodies = sorted(repository.bodies, key=lambda body: (body["kind"] == "Deployment", body["kind"]))
        (file := repository.path / "objects.json").write_text(json.dumps(bodies))
        return await bench.timed(*BARE, "apply", file)

    # In every order, since the control plane slows as it fills.
    clients, samples = (by_sync, by_kubectl, by_bare_client), defaultdict(list)
    for turn, client in enumerate(chain.from_iterable(permutations(clients))):
        samples[client].append(await client(await bench.repository(f"first-{turn}", 1000)))
    ours, kubectl, bare = (samples[client] for client in clients)
    work, taken = "First `sync`, 1,000 objects", median(ours)
    gain, cost = median(kubectl) / taken, taken / median(bare)
    peer = f"`kubectl diff`, then `apply`: {shown(median(kubectl))}"
    bench.report(work, shown(taken), peer, f"{gain:.1f}x faster", "2x", holds=gain >= 2)
    bench.report(
        "", "", f"bare client: {shown(median(bare))}", f"{cost:.2f}x its time", "1.3x", holds=cost <= 1.3
    )


async def plan(bench: Bench) -> None:
    await bench.api.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _FLUX_KIND)
    for objects, target, rounds in ((1000, 4, _ROUNDS), (10_000, 10, 1)):
        repository = await bench.synced(objects)
        ours = median([await bench.timed(*RECONCILER, "plan", repository.path) for _ in range(_ROUNDS)])
        peers = {
            "`kubectl diff --server-side`": (*_DIFF, repository.manifests),
            "with `--concurrency 8`": (*_DIFF, repository.manifests, "--concurrency=8"),
            "`flux diff kustomization`": await _flux_diff(bench, repository),
        }
        for index, (peer, command) in enumerate(peers.items()):
            theirs = median([await bench.timed(*command) for _ in range(rounds)])
            head = ("", "") if index else (f"`plan`, {objects:,} objects, nothing changed", shown(ours))
            result, goal = f"{theirs / ours:.1f}x faster", "" if index else f"{target}x"
            bench.report(*head, f"{peer}: {shown(theirs)}", result, goal, holds=theirs / ours >= target)


async def one_change(bench: Bench) -> None:
    among_few, among_many = [await _changes(bench, await bench.synced(size)) for size in (100, 10_000)]
    for verb, (large, many) in among_many.items():
        small, few = among_few[verb]
        bench.report(
            f"`run`, one object {verb} among 10,000",
            f"{shown(large)}, {many} requests",
            f"among 100: {shown(small)}, {few} requests",
            f"{large / small:.1f}x its time",
            "2x, and as many requests",
            holds=large <= 2 * small and few == many,
        )


async def _changes(bench: Bench, repository: Repository) -> dict[str, tuple[float, int]]:
    """From the webhook until the commit is logged as synced; and the requests, until the loop rests again."""
    samples = defaultdict(list)

    def added() -> str:
        metadata = {"namespace": repository.name, "name": "extra"}
        repository.write("extra", [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}])
        return repository.commit()

    def deleted() -> str:
        (repository.manifests / "extra.yaml").unlink()
        return repository.commit()

    async with bench.loop(repository) as loop:
        for number in range(_CHANGES):
            edits: dict[str, Callable[[], str]] = {
                "changed": partial(repository.release, [number], time.time_ns()),
                "added": added,
                "deleted": deleted,
            }
            for verb, edit in edits.items():
                commit = edit()
                await bench.quiet()
                with bench.audited() as made:
                    started = time.perf_counter()
                    await loop.push()
                    taken = (await loop.says(f"synced {commit[:7]}"))[0] - started
                    await asyncio.sleep(2)
                requests = sum(
                    n for (asked, kind), n in made.items() if asked != "watch" and kind != "leases"
                )
                samples[verb].append((taken, requests))
    return {
        verb: (median(taken for taken, _ in each), int(median(requests for _, requests in each)))
        for verb, each in samples.items()
    }


async def _flux_diff(bench: Bench, repository: Repository) -> tuple[str, ...]:
    name, version = repository.name, "kustomize.toolkit.fluxcd.io/v1"
    spec = {"interval": "1h", "prune": True, "sourceRef": {"kind": "GitRepository", "name": name}}
    body = {"apiVersion": version, "kind": "Kustomization", "metadata": {"name": name}, "spec": spec}
    await bench.api.send("POST", f"/apis/{version}/namespaces/{name}/kustomizations", body)
    options = (
        f"--namespace={name}",
        f"--path={repository.manifests}",
        "--progress-bar=false",
        "--timeout=1h",
    )
    return "flux", "diff", "kustomization", name, *options
