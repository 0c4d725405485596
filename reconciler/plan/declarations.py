"""Changes to the pools and policies that the cluster keeps for fault handling."""

from reconciler.plan.fields import value_changes
from reconciler.spec import marks
from reconciler.spec.documents import Desired
from reconciler.spec.kinds import FaultPolicy, NodePool
from reconciler.spec.objects import Key
from reconciler.spec.outcome import Change, Result
from reconciler.spec.state import Inventory


def declaration_changes(desired: Desired, inventory: Inventory | None, hold: str) -> list[Change]:
    """With a reason to `hold`, removals wait like any prune: a policy may be what forbids a move."""
    stored: dict[Key, NodePool | FaultPolicy] = {}
    if inventory:
        stored = {pool.key: pool for pool in inventory.pools} | {
            each.key: each for each in inventory.policies
        }
    declared: list[NodePool | FaultPolicy] = [*desired.pools.values(), *desired.policies.values()]
    changes = []
    for after in declared:
        source = desired.declared_in[after.key].source
        before = stored.pop(after.key, None)
        if before is None:
            changes.append(Change("create", marks.API_VERSION, after.key, source))
        elif fields := value_changes(before.model_dump(by_alias=True), after.model_dump(by_alias=True)):
            changes.append(Change("update", marks.API_VERSION, after.key, source, fields))
    result: Result = "skipped" if hold else "planned"
    return changes + [Change("delete", marks.API_VERSION, key, result=result, reason=hold) for key in stored]
