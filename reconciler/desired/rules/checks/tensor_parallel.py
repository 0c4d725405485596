"""Rule `tensor-parallel`: vLLM's parallel sizes should match the chips that its pod or group asks for.

This is only a warning, because a manifest never proves the mismatch: the image can wrap `vllm`, a webhook can
change the request, and a privileged pod sees all the chips of its node.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import FieldPath, Json, dig, items_of, list_of, texts_in
from reconciler.core.wording import count
from reconciler.desired.rules.container_commands import Command, ContainerCommands
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.desired.rules.vllm_servers import Server, parse_server, served_models, server_arguments
from reconciler.workloads.chip_requests import npus_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate
from reconciler.workloads.kinds.ray_cluster import RayClusterKind

# The kinds whose groups are a leader with its workers, and the variables in which they give a group's size.
_GROUP_SIZE_VARIABLES = {
    "LeaderWorkerSet": ("LWS_GROUP_SIZE",),
    "ModelServing": ("GROUP_SIZE",),
    "RoleBasedGroup": ("RBG_LWP_GROUP_SIZE", "LWS_GROUP_SIZE"),
}
_STARTS_RAY = re.compile(r"\bray\s+start\b|multi-node-serving\.sh|ray_init\.sh|RAY_ADDRESS")
_TENSOR_FLAG = re.compile(r"--tensor|(?<![\w-])-tp\b")
_MIGHT_USE_CHIPS = re.compile(r"python[0-9.]*|torchrun|vllm|.*sh|.*\.py|.*\0.*")
_SERVE_CONFIG, _ENTRYPOINT = ("spec", "serveConfigV2"), ("spec", "entrypoint")


class _Range(NamedTuple):
    """A number of chips that is only known to lie between two bounds."""

    least: int
    most: float


@dataclass(frozen=True)
class _Group:
    """The pods over which one server can spread."""

    pods: Sequence[tuple[PodTemplate, int]]  # each template, with its number of pods in the group
    name: str  # for messages
    is_complete: bool  # no pod outside the group can join it

    @property
    def size(self) -> int:
        return sum(pods for _, pods in self.pods)

    @property
    def chips(self) -> _Range:
        chips = sum(template.npus.total() * pods for template, pods in self.pods)
        return _Range(chips, chips if self.is_complete else math.inf)


@dataclass(frozen=True)
class _Container:
    """A container that starts vLLM."""

    template: PodTemplate
    pods: int  # in one group
    path: FieldPath
    body: Json
    script: ContainerCommands
    servers: Sequence[tuple[Command, Server | None]]

    @property
    def chips(self) -> int:
        return sum(npus_of(self.body).values())

    @property
    def source(self) -> Location:
        """The argument that sets the tensor-parallel size, or else the one that names vLLM."""
        words = {
            (field, index): str(word)
            for field in ("command", "args")
            for index, word in enumerate(list_of(self.body.get(field)))
        }
        paths = [path for path, word in words.items() if _TENSOR_FLAG.search(word)]
        paths += [path for path, word in words.items() if "vllm" in word]
        return self.template.at(*self.path, *next(iter(paths), ("args",)))

    @property
    def has_other_work(self) -> bool:
        """Whether another program might use the container's chips while a server runs."""
        servers = [command for command, _ in self.servers]
        return self.script.has_background and any(
            _MIGHT_USE_CHIPS.fullmatch(command.program) and command not in servers
            for command in self.script.commands
        )


class _Mismatch(NamedTuple):
    needed: int
    sizes: str  # how `needed` comes about
    available: int
    holder: str  # what asks for the available chips

    def finding(self, workload: DeclaredWorkload, source: Location) -> Finding:
        needed, available = count(self.needed, "chip"), f"{self.holder} asks for {self.available}"
        if self.needed > self.available:
            problem = f"needs {needed} ({self.sizes}), but {available}; ask for more chips, or lower"
        else:
            problem = (
                f"uses {needed} ({self.sizes}), but {available}, which leaves "
                f"{self.available - self.needed} idle; ask for fewer chips, or raise"
            )
        return RULE.warning(f"vLLM in {workload.manifest.key} {problem} a parallel size", source)


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    # A request for a dynamic vNPU counts AI cores, not chips.
    if not workload.npu_templates or any(vendor.NPU_CORE in template.npus for template in workload.templates):
        return
    for group in _groups(workload):
        containers = list(_vllm_containers(workload, group))
        seen = set()  # a leader and its workers repeat the same mistake
        for container in containers:
            mismatch = _check_container(container, group, is_alone=len(containers) == 1)
            if mismatch and mismatch not in seen:
                seen.add(mismatch)
                yield mismatch.finding(workload, container.source)
        if isinstance(workload.description, RayClusterKind):
            if mismatch := _check_ray_serve(workload, group):
                yield mismatch.finding(workload, workload.manifest.at(*_SERVE_CONFIG))
            if mismatch := _check_ray_job(workload, group):
                yield mismatch.finding(workload, workload.manifest.at(*_ENTRYPOINT))


def _groups(workload: DeclaredWorkload) -> Iterator[_Group]:
    kind, body = workload.description, workload.manifest.body
    all_pods = [(template, template.pods) for template in workload.templates]
    if isinstance(kind, RayClusterKind):
        is_fixed = dig(body, *kind.cluster_spec, "enableInTreeAutoscaling") is not True
        yield _Group(all_pods, "its Ray cluster", is_fixed)
        return
    if kind.is_one_group(body):
        yield _Group(all_pods, f"its job of {count(sum(pods for _, pods in all_pods), 'pod')}", False)
        return
    by_name = defaultdict(list)
    for index, template in enumerate(workload.templates):
        if template.pods_per_replica > 0:
            by_name[template.group or index].append((template, template.pods_per_replica))
    for members in by_name.values():
        size = sum(pods for _, pods in members)
        # In other kinds, one server's pods can also be several replicas, or several roles.
        has_leader = workload.manifest.key.kind in _GROUP_SIZE_VARIABLES
        is_complete = size > 1 and (has_leader or size == sum(pods for _, pods in all_pods))
        if workload.manifest.key.kind == "LeaderWorkerSet":  # each subgroup can be a server of its own
            is_complete = not dig(body, "spec", "leaderWorkerTemplate", "subGroupPolicy")
        yield _Group(members, f"its group of {count(size, 'pod')}", is_complete)


def _vllm_containers(workload: DeclaredWorkload, group: _Group) -> Iterator[_Container]:
    injected = dict.fromkeys(_GROUP_SIZE_VARIABLES.get(workload.manifest.key.kind, ()), str(group.size))
    for template, pods in group.pods:
        for path, body in template.spec_items("containers"):
            if not any("vllm" in text for text in texts_in(body)):
                continue
            script = ContainerCommands.of(body, injected)
            servers = [
                (command, None if command.is_repeated else parse_server(arguments))
                for command in script.commands
                if (arguments := server_arguments(command, body)) is not None
            ]
            if servers:
                yield _Container(template, pods, path, body, script, servers)


def _check_container(container: _Container, group: _Group, *, is_alone: bool) -> _Mismatch | None:
    """Compare a container's servers with their chips. `is_alone` says that no other container starts vLLM."""
    uses = [
        _chips_of(server, command, container, group, is_alone=is_alone) if server else None
        for command, server in container.servers
    ]
    known = [use for use in uses if use]
    # Servers can share a chip, so each needs only its own. Of several branches, only one has to fit.
    too_large = [use for use in known if use.needed > use.available.most]
    if len(too_large) < len(uses):
        too_large = [use for use in too_large if not use.is_conditional]
    if too_large:
        return too_large[0].mismatch()
    if len(known) < len(uses) or container.has_other_work:
        return None
    largest = max(known, key=lambda use: use.needed)
    if container.script.has_background and len(known) > 1:
        largest = largest._replace(
            needed=sum(use.needed for use in known), sizes=" + ".join(use.sizes for use in known)
        )
    if largest.needed < min(use.available.least for use in known):
        return largest.mismatch()
    mismatches = [_check_pod_count(server, group) for _, server in container.servers if server]
    return mismatches[0] if all(mismatches) and not container.script.has_background else None


class _Use(NamedTuple):
    """The chips that one server needs, and those that it can get."""

    needed: int
    sizes: str
    available: _Range
    holder: str
    is_conditional: bool

    def mismatch(self) -> _Mismatch:
        available = self.available.most if self.needed > self.available.most else self.available.least
        return _Mismatch(self.needed, self.sizes, int(available), self.holder)


def _chips_of(
    server: Server, command: Command, container: _Container, group: _Group, *, is_alone: bool
) -> _Use | None:
    """Return the chips that a server needs and can get, or None if either is unknown."""
    own = container.chips
    ranks, name = server.data, "data-parallel"
    if server.nodes == 1 and server.data_backend != "ray":
        if server.is_one_rank:
            ranks = 1
        elif server.local_data:
            ranks, name = server.local_data, "local data-parallel"
    if ranks is None:
        return None
    needed, sizes = server.chips_per_rank * ranks, server.sizes(ranks, name)
    holder = f"container {container.body.get('name')}"
    available = _Range(own, own)
    if server.nodes > 1:
        # With these settings, `--nnodes` can also mean the nodes of one rank.
        if server.is_one_rank or server.local_data not in (None, max(ranks // server.nodes, 1)):
            return None
        available = _Range(own * server.nodes, own * server.nodes)
        holder = f"{holder} in {server.nodes} pods (--nnodes)"
    elif _can_use_other_pods(server, needed, container, group):
        if server.data != 1 and server.data_backend != "ray":
            return None
        # If several pods each start a server, the group's chips are not all for this one.
        is_only_server = is_alone and (container.pods == 1 or command.is_conditional)
        available = _Range(group.chips.least if is_only_server else own, group.chips.most)
        if group.size > 1 and (is_only_server or needed > own):
            holder = group.name
    if not available.most:  # the container has no chips, so it runs on other hardware
        return None
    return _Use(needed, sizes, available, holder, command.is_conditional)


def _can_use_other_pods(server: Server, needed: int, container: _Container, group: _Group) -> bool:
    """Return whether a server without `--nnodes` might place workers in other pods, through Ray."""
    if server.backend in ("mp", "uni") and server.data_backend != "ray":
        return False
    if not _uses_ray(server, group):
        # A script that is not in the manifest can start Ray in a leader and its workers.
        is_replica = bool(container.template.group) and group.size > 1
        return is_replica and needed > container.chips and server.data == 1
    # If nothing has started Ray, vLLM starts a Ray cluster of this container alone.
    has_sidecar = len(container.template.spec_items("containers")) > 1
    is_only_command = len(container.script.commands) == 1 and not container.body.get("envFrom")
    return group.size > 1 or _starts_ray(group) or has_sidecar or not is_only_command


def _uses_ray(server: Server, group: _Group) -> bool:
    return "ray" in (server.backend, server.data_backend) or _starts_ray(group)


def _starts_ray(group: _Group) -> bool:
    return any(
        template.manifest.key.group == "ray.io" or _STARTS_RAY.search(" ".join(texts_in(container)))
        for template, _ in group.pods
        for _, container in template.spec_items("containers")
    )


def _check_pod_count(server: Server, group: _Group) -> _Mismatch | None:
    """Compare a server that each pod runs a part of with the chips of the whole group."""
    if server.data is None or server.is_one_rank or not group.is_complete:
        return None
    has_remote_ranks = group.size > 1 and (server.local_data or server.data) < server.data
    needed, available = server.chips_per_rank * server.data, group.chips.least
    if (server.nodes > 1 or has_remote_ranks) and needed != available:
        return _Mismatch(needed, server.sizes(server.data), available, group.name)
    return None


def _check_ray_job(workload: DeclaredWorkload, group: _Group) -> _Mismatch | None:
    container = {"command": ["sh", "-c", dig(workload.manifest.body, *_ENTRYPOINT)]}
    commands = ContainerCommands.of(container, {}).commands
    arguments = server_arguments(commands[0], container) if len(commands) == 1 else None
    server = parse_server(arguments) if arguments else None
    if server is None or server.backend != "ray" or server.data != 1:
        return None
    needed, most = server.chips_per_rank, _most_ray_chips(workload, group)
    if needed > most or (group.is_complete and needed < most):
        return _Mismatch(needed, server.sizes(1), int(most), group.name)
    return None


def _check_ray_serve(workload: DeclaredWorkload, group: _Group) -> _Mismatch | None:
    config = dig(workload.manifest.body, *_SERVE_CONFIG)
    found = list(served_models(config)) if isinstance(config, str) else []
    models = [model for model in found if model]
    if not models:
        return None

    def mismatch(replicas: Sequence[int], available: float) -> _Mismatch:
        parts = [(model.server, number) for model, number in zip(models, replicas, strict=True) if number]
        needed = sum(server.chips_per_rank * number for server, number in parts)
        sizes = " + ".join(f"{server.sizes(1)} x {count(number, 'replica')}" for server, number in parts)
        return _Mismatch(needed, sizes, int(available), group.name)

    most = _most_ray_chips(workload, group)
    if math.isfinite(most):
        # A model that scales to zero still needs room for one replica.
        alone = [[int(other is model) for other in models] for model in models]
        for replicas in ([model.min_replicas for model in models], *alone):
            if (shortage := mismatch(replicas, most)).needed > most:
                return shortage
    if group.is_complete and all(model and math.isfinite(model.max_replicas) for model in found):
        surplus = mismatch([int(model.max_replicas) for model in models], most)
        return surplus if 0 < surplus.needed < most else None
    return None


def _most_ray_chips(workload: DeclaredWorkload, group: _Group) -> float:
    """Return the chips of a Ray cluster. With an autoscaler, each worker group is at its `maxReplicas`."""
    if group.is_complete:
        return group.chips.least
    kind = workload.description
    assert isinstance(kind, RayClusterKind)
    specs = dict(items_of(dig(workload.manifest.body, *kind.cluster_spec, "workerGroupSpecs")))
    chips = 0
    for template in workload.npu_templates:
        index = template.path[-2]
        replicas = specs[index].get("maxReplicas") if isinstance(index, int) else 1
        if type(replicas) is not int:
            return math.inf
        chips += template.npus.total() * template.pods_per_replica * replicas
    return chips


RULE = Rule(
    id="tensor-parallel",
    topic=CHIPS,
    warning_when=(
        "vLLM's [parallel sizes](serving.md#chips-and-parallel-sizes) need more chips than its container or "
        "its group of pods asks for, or leave some of those chips idle"
    ),
    check_workload=check_workload,
)
