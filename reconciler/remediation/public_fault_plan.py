"""Decides which public faults to send to ClusterD, so that Volcano avoids the isolated chips."""

import hashlib
from collections.abc import Iterator

from reconciler.ascend.chips import chip_id
from reconciler.ascend.clusterd import PUBLIC_FAULT_LAG
from reconciler.ascend.device_info import PUBLIC
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation.evictability import volcano_evicts
from reconciler.remediation.holds import untested_chips
from reconciler.state.ledger import Ledger, PublicFault

MESSAGE_PREFIX = "isolate-"

_RESEND_SECONDS = 60  # ClusterD silently drops the messages that exceed its rate limit
_WARN_AFTER_SECONDS = 30
_RECOVERY_SECONDS = PUBLIC_FAULT_LAG + 1  # by then, ClusterD's report would show an earlier message
_MAX_CHIP_ID = 31  # the highest that a public fault can name


def plan_public_faults(cluster: Cluster, ledger: Ledger, now: float) -> tuple[PublicFault, ...]:
    """Return the public faults that the reconciler has to publish for ClusterD now."""
    sender = cluster.chip_policy.public_fault
    # A hot reset gets none: Volcano would evict the pods of its healthy chips, and ignore every budget.
    wanted = {
        (isolation.node, isolation.chip)
        for isolation in ledger.active_isolations
        if sender and isolation.chip and isolation.cause != "reset"
    }
    # If the ledger was lost, a message that is only in the cluster would isolate its chip forever.
    existing = {message.id: message for message in cluster.messages if message.assertion == "occur"}
    existing |= {message.id: message for message in ledger.public_faults}

    kept = wanted | _released_before_taint(cluster, ledger) if existing else wanted

    messages = []
    for message in existing.values():
        is_listed = is_listed_by_clusterd(cluster, message, now)
        age = now - message.sent_at
        if message.assertion == "occur":
            is_same_sender = sender and (sender.resource, sender.code) == (message.resource, message.code)
            if not (is_same_sender and (message.node, message.chip) in kept):
                message = message.with_changes(assertion="recover", sent_at=now)
            elif is_listed is False and age >= _RESEND_SECONDS:
                message = message.with_changes(sent_at=now)
        elif is_listed is False and age >= _RECOVERY_SECONDS:
            continue  # ClusterD has confirmed the recovery
        elif is_listed and age >= _RESEND_SECONDS:
            message = message.with_changes(sent_at=now)
        messages.append(message)

    for node, chip in sorted(wanted - {(message.node, message.chip) for message in messages}):
        assert sender
        if _can_send(cluster, node, chip, now):
            # The time is part of the id, so that no id is used twice.
            digest = hashlib.sha256(f"{node} {chip} {now}".encode()).hexdigest()[:16]
            messages.append(
                PublicFault(
                    id=MESSAGE_PREFIX + digest,
                    node=node,
                    chip=chip,
                    resource=sender.resource,
                    code=sender.code,
                    assertion="occur",
                    sent_at=now,
                )
            )
    return tuple(messages)


def unconfirmed_warnings(cluster: Cluster, ledger: Ledger, now: float) -> Iterator[Finding]:
    """Return a warning for each public fault that ClusterD should have confirmed by now, and has not."""
    isolated_since = {
        (isolation.node, isolation.chip): isolation.since for isolation in ledger.active_isolations
    }
    for fault in ledger.public_faults:
        is_overdue = (
            now - isolated_since.get((fault.node, fault.chip), now) >= _WARN_AFTER_SECONDS
            and now - fault.sent_at >= PUBLIC_FAULT_LAG
        )
        if fault.assertion == "occur" and is_overdue and not is_listed_by_clusterd(cluster, fault, now):
            yield warning(
                "not-confirmed",
                f"ClusterD has not confirmed the public fault on {fault.node} {fault.chip}, so the node "
                "stays tainted; check that ClusterD's publicCustomization.json lists "
                f"{fault.resource} and {fault.code}",
            )


def deadlines(ledger: Ledger) -> Iterator[float]:
    """Yield the times at which a public fault is sent again, is forgotten, or gets a warning."""
    for fault in ledger.public_faults:
        yield from (fault.sent_at + delay for delay in (PUBLIC_FAULT_LAG, _RECOVERY_SECONDS, _RESEND_SECONDS))
    if ledger.public_faults:
        yield from (isolation.since + _WARN_AFTER_SECONDS for isolation in ledger.active_isolations)


def is_listed_by_clusterd(cluster: Cluster, fault: PublicFault, now: float) -> bool | None:
    """Return whether ClusterD's report lists a public fault.

    Return None if ClusterD has no current report about the fault's node.
    """
    entry = CLUSTERD.current_entry(cluster, fault.node, now)
    if entry is None:
        return None
    return any(
        (alarm.category, alarm.chip, alarm.code) == (PUBLIC, fault.chip, fault.code)
        for alarm in entry.chip_faults
    )


def _released_before_taint(cluster: Cluster, ledger: Ledger) -> set[tuple[str, str]]:
    """Return the released chips that await their burn-in test, on the nodes that have no taint yet."""
    closing = (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT)
    return {
        (node, chip)
        for node, chip in untested_chips(ledger)
        if node in cluster.nodes and all(taint["key"] not in closing for taint in cluster.nodes[node].taints)
    }


def _can_send(cluster: Cluster, node: str, chip: str, now: float) -> bool:
    if not CLUSTERD.current_entry(cluster, node, now) or chip_id(chip) > _MAX_CHIP_ID:
        return False
    # Volcano would evict such a pod at once, whether or not another node has room for it.
    return not any(volcano_evicts(cluster, pod) for pod in cluster.pods_on(node) if chip in pod.chips)
