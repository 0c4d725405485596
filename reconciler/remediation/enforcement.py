"""How an isolation is enforced: a public fault takes one chip, and a taint the whole node."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id
from reconciler.ascend.clusterd import PUBLIC_FAULT_LAG
from reconciler.ascend.device_info import PUBLIC
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Json
from reconciler.remediation.evictability import volcano_evicts
from reconciler.state.ledger import Isolation, Ledger, Means, PublicFault

Taints = Mapping[str, frozenset[str]]  # the keys of ours, by node

MESSAGE_PREFIX = "isolate-"
OUR_TAINTS = (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT)

_RESEND_AFTER = 60  # ClusterD drops what exceeds its rate limit, without a word
_HIGHEST_ID = 31


def public_faults(cluster: Cluster, ledger: Ledger, now: float) -> tuple[PublicFault, ...]:
    sender = cluster.chip_rules.sender
    # At SeparateNPU, Volcano would evict a reset's healthy neighbours past every budget.
    wanted = {
        (each.node, each.chip) for each in ledger.isolated if sender and each.chip and each.cause != "reset"
    }
    messages = []
    # One that a lost ledger has left behind would isolate its chip for ever.
    known = {each.id: each for each in cluster.messages if each.assertion == "occur"}
    for each in (known | {each.id: each for each in ledger.public_faults}).values():
        shown, age = _is_shown(cluster, each, now), now - each.sent_at
        same = sender is not None and (sender.resource, sender.code) == (each.resource, each.code)
        if each.assertion == "occur" and not (same and (each.node, each.chip) in wanted):
            each = each.but(assertion="recover", sent_at=now)
        elif each.assertion == "recover" and shown is False and age > PUBLIC_FAULT_LAG + 1:
            continue
        elif shown is (each.assertion == "recover") and age >= _RESEND_AFTER:
            each = each.but(sent_at=now)
        messages.append(each)
    for node, chip in sorted(wanted - {(each.node, each.chip) for each in messages}):
        assert sender
        holders = (pod for pod in cluster.pods_on(node) if chip in pod.chips)
        # Volcano would evict such a pod at once, with room elsewhere or without.
        if (
            CLUSTERD.current_entry(cluster, node, now)
            and chip_id(chip) <= _HIGHEST_ID
            and not any(volcano_evicts(cluster, pod) for pod in holders)
        ):
            name = (
                MESSAGE_PREFIX + hashlib.sha256(f"{node} {chip} {now}".encode()).hexdigest()[:16]
            )  # never used twice
            messages.append(
                PublicFault(
                    id=name,
                    node=node,
                    chip=chip,
                    resource=sender.resource,
                    code=sender.code,
                    assertion="occur",
                    sent_at=now,
                )
            )
    return tuple(messages)


def means(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> dict[Isolation, Means]:
    confirmed = {
        (each.node, each.chip)
        for each in ledger.public_faults
        if each.assertion == "occur"
        and _is_shown(cluster, each, now)
        and each.node in healths
        and (view := healths[each.node].view_of(vendor.VOLCANO))
        and each.chip in view.unhealthy_chips
    }
    # Only Volcano heeds ClusterD.
    if confirmed and any(pod.uses_npus and pod.scheduler != vendor.VOLCANO for pod in cluster.pods):
        confirmed = set()

    def of(isolation: Isolation) -> Means:
        health = healths.get(isolation.node)
        if health and any(each.effect == "latched" for each in health.of_chips([isolation.chip])):
            return "Device Plugin"
        return "public fault" if (isolation.node, isolation.chip) in confirmed else "taint"

    return {each: of(each) for each in ledger.isolated}


def wanted_taints(cluster: Cluster, enforced: Mapping[Isolation, Means]) -> Taints:
    taints: dict[str, set[str]] = defaultdict(set)
    for node in cluster.maintained:
        taints[node].add(well_known.MAINTENANCE_TAINT)
    for isolation, how in enforced.items():
        if how == "taint":
            taints[isolation.node].add(well_known.ISOLATED_TAINT)
    return {node: frozenset(keys) for node, keys in taints.items()}


def taint_changes(cluster: Cluster, wanted: Taints) -> Taints:
    return {
        name: keys
        for name, node in cluster.nodes.items()
        if (node.taints or name in wanted)
        and (keys := wanted.get(name, frozenset()))
        != {each["key"] for each in node.taints if each["key"] in OUR_TAINTS}
    }


def retainted(taints: list[Json], keys: frozenset[str]) -> list[Json]:
    others = [taint for taint in taints if taint["key"] not in OUR_TAINTS]
    return others + [{"key": key, "effect": "NoSchedule"} for key in sorted(keys)]


def with_taints(cluster: Cluster, changes: Taints) -> Cluster:
    changed = {
        name: replace(cluster.nodes[name], taints=tuple(retainted(list(cluster.nodes[name].taints), keys)))
        for name, keys in changes.items()
    }
    return replace(cluster, nodes={**cluster.nodes, **changed}) if changed else cluster


def unconfirmed(cluster: Cluster, ledger: Ledger, now: float) -> Iterator[Finding]:
    since = {(each.node, each.chip): each.since for each in ledger.isolated}
    for each in ledger.public_faults:
        overdue = (
            now - since.get((each.node, each.chip), now) >= _RESEND_AFTER / 2
            and now - each.sent_at >= PUBLIC_FAULT_LAG
        )
        if each.assertion == "occur" and overdue and not _is_shown(cluster, each, now):
            yield warning(
                "not-confirmed",
                f"ClusterD has not confirmed the public fault on {each.node} {each.chip}, so the node stays "
                f"tainted; check that its publicCustomization.json lists {each.resource} and {each.code}",
            )


def _is_shown(cluster: Cluster, fault: PublicFault, now: float) -> bool | None:
    """None where ClusterD cannot be heard."""
    entry = CLUSTERD.current_entry(cluster, fault.node, now)
    if entry is None:
        return None
    return any(
        (each.category, each.chip, each.code) == (PUBLIC, fault.chip, fault.code) for each in entry.alarms
    )
