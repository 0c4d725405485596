"""Rules about the whole chips that a pod asks for. With a mistake here it stays Pending."""

from collections.abc import Collection, Iterator

from reconciler.api.policies import ChipPolicy
from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.topology import RULES_910, SUPER_POD, SUPER_POD_NODE
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import dig, items_of, text_of
from reconciler.core.wording import suggestion
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import Context, Request, requests_of
from reconciler.workloads.declared import DeclaredWorkload, npus_of


def chip_requests(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    for request in requests_of(workload):
        finding = _against_the_pool(workload, request, context)
        if finding is None and request.whole and request.template.under_volcano:
            finding = _against_volcano(workload, request, context)
        if finding:
            yield finding
    for template in workload.npu_templates:
        for path, container in template.listed("containers"):
            limits = text_of(dig(container, "resources", "limits"))
            for resource, amount in npus_of(container).items():
                requested = text_of(dig(container, "resources", "requests")).get(resource, str(amount))
                if limits.get(resource) != requested:
                    message = (
                        f"{workload.manifest.key} needs a limit on {resource} that equals its request; "
                        f"set both to {requested}"
                    )
                    yield error("chip-count", message, template.at(*path, "resources", "requests", resource))


def foreign_chips(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    """The scheduler still counts such chips as free, and the pod is not moved when one of them fails."""
    key = workload.manifest.key
    for template in workload.templates:
        for path, container in template.listed("containers"):
            if template.npus and dig(container, "securityContext", "privileged") is True:
                message = (
                    f"{key} is privileged, so it sees every chip of its node and not just its own; "
                    "remove that"
                )
                yield warning("privileged", message, template.at(*path, "securityContext", "privileged"))
            for index, variable in items_of(container.get("env")):
                if variable.get("name") == vendor.VISIBLE_DEVICES and variable.get("value") not in (
                    None,
                    "",
                    "void",
                ):
                    fix = "remove it" if template.npus else "remove it, and ask for the chips under resources"
                    message = (
                        f"{key} names its chips in {vendor.VISIBLE_DEVICES}, "
                        f"and they may be another pod's; {fix}"
                    )
                    yield warning("visible-devices", message, template.at(*path, "env", index))


def held_chips(desired: Desired) -> Iterator[Finding]:
    for key, policy in desired.policies.items():
        for index, hold in enumerate(policy.spec.hold) if isinstance(policy, ChipPolicy) else ():
            for pool in (each for each in desired.pools.values() if hold.node in each.spec.node_names):
                # The ids of cards follow their slots, and can be higher than their count.
                if hold.chip >= pool.spec.chips and pool.spec.hardware and pool.spec.hardware.chips_per_node:
                    message = f"{hold.node} has no chip {hold.chip}; use 0 to {pool.spec.chips - 1}"
                    yield warning("missing-chip", message, desired.declared_in[key].at("spec", "hold", index))


def _against_the_pool(workload: DeclaredWorkload, request: Request, context: Context) -> Finding | None:
    pool, key = context.pool_of(request.template), workload.manifest.key
    if pool is None:
        return None
    name, product, where = pool.metadata.name, pool.spec.hardware, request.template.at_npus(request.resource)
    if product is None or request.chip_type not in ("", product.chip_type):
        has = f"{product.chip_type} chips; ask for those" if product else "no chips; select another pool"
        return error(
            "chip-type",
            f"{key} asks for {request.chip_type or request.resource}, and pool {name} has {has}",
            where,
        )
    shared = any(
        plugin.value("shareDevCount") not in (None, 1)
        for plugin in context.components.plugins_for(product.chip_type)
    )
    if request.whole and request.amount > pool.spec.chips and not shared:
        has = f"a node of pool {name} has {pool.spec.chips}; ask for at most {pool.spec.chips}"
        return error("chip-count", f"{key} asks for {request.amount} chips a pod, and {has}", where)
    return None


def _against_volcano(workload: DeclaredWorkload, request: Request, context: Context) -> Finding | None:
    key, template = workload.manifest.key, request.template
    if request.chip_type != "Ascend910":
        return _illegal_count(workload, request, topology.counts_310(request.chip_type, workload.labels), "")
    selectors = (each.node_selector.get(vendor.ACCELERATOR_TYPE) for each in workload.templates)
    selected = next(filter(None, selectors), None)
    rule, where = (
        topology.rule_910(workload.annotations, selected),
        template.at("spec", "nodeSelector", vendor.ACCELERATOR_TYPE),
    )
    pool = context.pool_of(template)
    pools_type = pool.node_labels.get(vendor.ACCELERATOR_TYPE) if pool else None
    if pool and pools_type and (selected != pools_type if selected else rule == "module" != pools_type):
        why = (
            "no node of its pool has that"
            if selected
            else "Volcano picks its placement rule by that selector"
        )
        problem = (
            f"selects {vendor.ACCELERATOR_TYPE} {selected}"
            if selected
            else f"selects no {vendor.ACCELERATOR_TYPE}"
        )
        return error("accelerator-type", f"{key} {problem}, and {why}; select {pools_type}", where)
    if rule not in RULES_910:
        message = (
            f"Volcano v7.3 has no placement rule for {vendor.ACCELERATOR_TYPE} {rule}; "
            f"{suggestion(rule, RULES_910)}"
        )
        return warning("accelerator-type", message, where)
    named = (
        f" on {rule}" if selected or rule != "module" else f" unless it selects an {vendor.ACCELERATOR_TYPE}"
    )
    return _illegal_count(workload, request, RULES_910[rule], named) or (
        _super_pod_block(workload, request) if rule == SUPER_POD else None
    )


def _illegal_count(
    workload: DeclaredWorkload, request: Request, counts: topology.Counts, named: str
) -> Finding | None:
    several = workload.npu_pods > 1
    allowed = counts.several if several else counts.alone
    if request.amount in allowed:
        return None
    job = " in a job of several pods" if several and counts.several != counts.alone else ""
    message = (
        f"{workload.manifest.key} asks for {request.amount} chips a pod, which Volcano refuses{job}{named}; "
        f"ask for {_spelt(allowed)}"
    )
    return error("chip-count", message, request.template.at_npus(request.resource))


def _super_pod_block(workload: DeclaredWorkload, request: Request) -> Finding | None:
    block, total = workload.annotations.get(vendor.SP_BLOCK), request.amount * workload.npu_pods
    blocks = [
        each for each in range(SUPER_POD_NODE, min(total, 2**16) + 1, SUPER_POD_NODE) if total % each == 0
    ]
    allowed = blocks if workload.npu_pods > 1 else [total]
    if block is None or block in map(str, allowed) or not allowed:
        return None
    message = (
        f"{workload.manifest.key} has {total} chips, and {vendor.SP_BLOCK} does not suit that; "
        f"set it to {_spelt(allowed[-8:])}"
    )
    return error("chip-count", message, workload.manifest.at("metadata", "annotations", vendor.SP_BLOCK))


def _spelt(numbers: Collection[int]) -> str:
    *first, last = numbers
    if len(first) > 2 and last - first[0] == len(first):
        return f"{first[0]} to {last}"
    return f"{', '.join(map(str, first))} or {last}" if first else str(last)
