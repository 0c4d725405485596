"""Compares the vLLM servers that a Ray job or Ray Serve starts with the chips of their Ray cluster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from reconciler.core.findings import Location
from reconciler.core.objects import value_at
from reconciler.core.wording import count
from reconciler.desired.rules.container_commands import ContainerCommands
from reconciler.desired.rules.vllm_groups import ChipRange, Mismatch, ServerGroup
from reconciler.desired.rules.vllm_servers import parse_server, served_models, server_arguments
from reconciler.workloads.declared import DeclaredWorkload
from reconciler.workloads.kind import RayLayout


def ray_mismatches(workload: DeclaredWorkload, cluster: ServerGroup) -> Iterator[tuple[Mismatch, Location]]:
    """Return the mismatches of the servers that a workload starts outside its pod templates."""
    manifest = workload.manifest
    ray = workload.description.ray_layout(manifest.body)
    if ray is None:
        return
    chips = _chips_at_full_size(cluster, ray)
    for path, check in ((ray.serve_config_path, _check_serve), (ray.entrypoint_path, _check_job)):
        text = value_at(manifest.body, path) if path else None
        if isinstance(text, str) and (mismatch := check(text, cluster, chips)):
            yield mismatch, manifest.at(*path)


def _check_job(entrypoint: str, cluster: ServerGroup, chips: ChipRange) -> Mismatch | None:
    container = {"command": ["sh", "-c", entrypoint]}
    commands = ContainerCommands.of(container, {}).commands
    arguments = server_arguments(commands[0], container) if len(commands) == 1 else None
    server = parse_server(arguments) if arguments else None
    if server is None or server.backend != "ray" or server.data != 1:
        return None
    needed = server.chips_per_rank
    if needed > chips.most or (cluster.is_complete and needed < chips.least):
        return Mismatch(needed, server.sizes(1), chips, cluster.name)
    return None


def _check_serve(config: str, cluster: ServerGroup, chips: ChipRange) -> Mismatch | None:
    found = list(served_models(config))
    models = [model for model in found if model]
    if not models:
        return None

    def mismatch(replicas: Sequence[int]) -> Mismatch:
        parts = [(model.server, number) for model, number in zip(models, replicas, strict=True) if number]
        needed = sum(server.chips_per_rank * number for server, number in parts)
        sizes = " + ".join(f"{server.sizes(1)} x {count(number, 'replica')}" for server, number in parts)
        return Mismatch(needed, sizes, chips, cluster.name)

    # A model that scales to zero still needs room for one replica.
    alone = [[int(other is model) for other in models] for model in models]
    for replicas in ([model.min_replicas for model in models], *alone):
        if (shortage := mismatch(replicas)).needed > chips.most:
            return shortage
    if cluster.is_complete and all(model and math.isfinite(model.max_replicas) for model in found):
        surplus = mismatch([int(model.max_replicas) for model in models])
        return surplus if 0 < surplus.needed < chips.least else None
    return None


def _chips_at_full_size(cluster: ServerGroup, ray: RayLayout) -> ChipRange:
    """Return the chips of a Ray cluster. With an autoscaler, each worker group is at its limit."""
    if not ray.is_autoscaled:
        return cluster.chips
    pods = []
    for (template, _), replicas in zip(cluster.pods, ray.max_replicas, strict=True):
        if replicas is None and template.npus:
            return cluster.chips
        pods.append((template, template.pods_per_replica * (replicas or 0)))
    return replace(cluster, pods=pods, is_complete=True).chips
