"""Rule `tensor-parallel`: vLLM's parallel sizes should match the chips that its pod or group asks for.

This is only a warning, because a manifest never proves the mismatch: the image can wrap `vllm`, a webhook can
change the request, and a privileged pod sees all the chips of its node.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import FieldPath, Json, list_of, texts_in
from reconciler.desired.rules.container_commands import Command, ContainerCommands
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.desired.rules.vllm_groups import (
    ChipRange,
    Mismatch,
    ServerGroup,
    container_chips,
    server_groups,
)
from reconciler.desired.rules.vllm_on_ray import ray_mismatches
from reconciler.desired.rules.vllm_servers import Server, parse_server, server_arguments
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

_STARTS_RAY = re.compile(r"\bray\s+start\b|multi-node-serving\.sh|ray_init\.sh|RAY_ADDRESS")
_TENSOR_FLAG = re.compile(r"--tensor|(?<![\w-])-tp\b")
_MIGHT_USE_CHIPS = re.compile(r"python[0-9.]*|torchrun|vllm|.*sh|.*\.py|.*\0.*")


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
    def chips(self) -> ChipRange:
        return container_chips(self.template, self.body)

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


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    # A request for a dynamic vNPU counts AI cores, not chips.
    if not workload.npu_templates or any(vendor.NPU_CORE in template.npus for template in workload.templates):
        return
    for group in server_groups(workload):
        containers = list(_vllm_containers(workload, group))
        seen = set()  # a leader and its workers repeat the same mistake
        for container in containers:
            mismatch = _check_container(container, group, is_alone=len(containers) == 1)
            if mismatch and mismatch not in seen:
                seen.add(mismatch)
                yield _finding(workload, mismatch, container.source)
        for mismatch, source in ray_mismatches(workload, group):
            yield _finding(workload, mismatch, source)


def _finding(workload: DeclaredWorkload, mismatch: Mismatch, source: Location) -> Finding:
    return RULE.warning(f"vLLM in {workload.manifest.key} {mismatch.message}", source)


def _vllm_containers(workload: DeclaredWorkload, group: ServerGroup) -> Iterator[_Container]:
    injected = dict.fromkeys(workload.description.group_size_variables, str(group.size))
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


def _check_container(container: _Container, group: ServerGroup, *, is_alone: bool) -> Mismatch | None:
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
    available: ChipRange
    holder: str
    is_conditional: bool

    def mismatch(self) -> Mismatch:
        return Mismatch(self.needed, self.sizes, self.available, self.holder)


def _chips_of(
    server: Server, command: Command, container: _Container, group: ServerGroup, *, is_alone: bool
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
    available = own
    if server.nodes > 1:
        # With these settings, `--nnodes` can also mean the nodes of one rank.
        if server.is_one_rank or server.local_data not in (None, max(ranks // server.nodes, 1)):
            return None
        available = own.times(server.nodes)
        holder = f"{holder} in {server.nodes} pods (--nnodes)"
    elif _can_use_other_pods(server, needed, container, group):
        if server.data != 1 and server.data_backend != "ray":
            return None
        # If several pods each start a server, the group's chips are not all for this one.
        is_only_server = is_alone and (container.pods == 1 or command.is_conditional)
        available = ChipRange(group.chips.least if is_only_server else own.least, group.chips.most)
        if group.size > 1 and (is_only_server or needed > own.most):
            holder = group.name
    if not available.most:  # the container has no chips, so it runs on other hardware
        return None
    return _Use(needed, sizes, available, holder, command.is_conditional)


def _can_use_other_pods(server: Server, needed: int, container: _Container, group: ServerGroup) -> bool:
    """Return whether a server without `--nnodes` might place workers in other pods, through Ray."""
    if server.backend in ("mp", "uni") and server.data_backend != "ray":
        return False
    if not _uses_ray(server, group):
        # A script that is not in the manifest can start Ray in a leader and its workers.
        is_replica = bool(container.template.group) and group.size > 1
        return is_replica and needed > container.chips.most and server.data == 1
    # If nothing has started Ray, vLLM starts a Ray cluster of this container alone.
    has_sidecar = len(container.template.spec_items("containers")) > 1
    is_only_command = len(container.script.commands) == 1 and not container.body.get("envFrom")
    return group.size > 1 or _starts_ray(group) or has_sidecar or not is_only_command


def _uses_ray(server: Server, group: ServerGroup) -> bool:
    return "ray" in (server.backend, server.data_backend) or _starts_ray(group)


def _starts_ray(group: ServerGroup) -> bool:
    return group.is_ray_cluster or any(
        _STARTS_RAY.search(" ".join(texts_in(container)))
        for template, _ in group.pods
        for _, container in template.spec_items("containers")
    )


def _check_pod_count(server: Server, group: ServerGroup) -> Mismatch | None:
    """Compare a server that each pod runs a part of with the chips of the whole group."""
    if server.data is None or server.is_one_rank or not group.is_complete:
        return None
    has_remote_ranks = group.size > 1 and (server.local_data or server.data) < server.data
    needed, available = server.chips_per_rank * server.data, group.chips
    if (server.nodes > 1 or has_remote_ranks) and not available.least <= needed <= available.most:
        return Mismatch(needed, server.sizes(server.data), available, group.name)
    return None


RULE = Rule(
    id="tensor-parallel",
    topic=CHIPS,
    warning_when=(
        "vLLM's [parallel sizes](serving.md#chips-and-parallel-sizes) need more chips than its container or "
        "its group of pods asks for, or leave some of those chips idle"
    ),
    check_workload=check_workload,
)
