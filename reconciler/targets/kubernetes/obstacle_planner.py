"""Finds out which of a plan's refused objects another change of the same plan clears the way for."""

from collections.abc import Iterable
from contextlib import suppress

from reconciler.core.concurrency import for_each
from reconciler.core.findings import error
from reconciler.core.objects import NAMESPACE, Key
from reconciler.core.wording import join_with_and
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes import obstacles
from reconciler.targets.kubernetes.diff.exclusive_values import exclusive_values
from reconciler.targets.kubernetes.removal import Removal
from reconciler.targets.kubernetes.step import Step

_LIMIT_KINDS = ("ResourceQuota", "LimitRange")


async def find_obstacles(
    client: Client, refused: Iterable[Step], removals: Iterable[Removal]
) -> dict[Step, list[Removal]]:
    """Return, for each refused step, the planned deletions that would clear the way for it, if any."""
    steps = [step for step in refused if step.refusal]
    candidates = [
        removal
        for removal in removals
        if removal.change
        and removal.change.result == "planned"
        and not removal.change.prune_last
        and any(obstacles.may_be_obstacle(removal.entry.key, step.key) for step in steps)
    ]
    bodies = await for_each(
        candidates, lambda removal: client.get(removal.resource, removal.entry.namespace, removal.entry.name)
    )
    unclaimed = [(removal, body) for removal, body in zip(candidates, bodies, strict=True) if body]
    found = {}
    for step in steps:
        assert step.refusal
        in_the_way = [
            (removal, body)
            for removal, body in unclaimed
            if obstacles.may_be_obstacle(removal.key, step.key)
            and obstacles.is_obstacle(body, step.manifest, step.refusal)
        ]
        # Each new object needs the share of a quota that one old object has.
        same_kind = [pair for pair in in_the_way if pair[0].key.group_kind == step.key.group_kind]
        if step.refusal.over_quota and same_kind:
            in_the_way = [pair for pair in in_the_way if pair not in same_kind][:1] or same_kind[:1]
            unclaimed = [pair for pair in unclaimed if pair not in in_the_way or pair not in same_kind]
        restored = [
            removal for removal, body in in_the_way if obstacles.was_restored_for(body, step.manifest)
        ]
        if restored:
            _explain_earlier_attempt(step, restored[0].key)
        elif in_the_way:
            found[step] = [removal for removal, _ in in_the_way]
    return found


async def plan_cures(client: Client, steps: list[Step], removals: list[Removal]) -> None:
    """Replace the error of each refused step that the sync is expected to cure with a planned change.

    Such a step stays `refused`, so the applier validates the step again before writing the object.
    """
    refused = [step for step in steps if step.refusal]
    if not refused:
        return
    with suppress(ApiError):
        for step, in_the_way in (await find_obstacles(client, refused, removals)).items():
            names = join_with_and([str(removal.key) for removal in in_the_way])
            _expect_cure(
                step,
                f"to make room, the sync first deletes {names}, "
                "and undoes that if the server still refuses this object",
            )
    planned = [step for step in steps if step.is_planned and not step.refused]
    for step in refused:
        if step.problem and (cure := next((other for other in planned if _may_cure(other, step)), None)):
            _expect_cure(step, f"the manifest is not validated by the server until {cure.key} is applied")


def _may_cure(other: Step, refused: Step) -> bool:
    """Return whether the planned change of `other` lifts a limit or frees a value that `refused` needs."""
    assert refused.refusal
    assert other.change
    if other.change.action == "create" or other.wave > refused.wave:
        return False
    if refused.refusal.already_allocated and other.key.group_kind == refused.key.group_kind:
        needed = exclusive_values(refused.manifest.body)
        released = [field.before for field in other.change.fields]
        released += [item.get("nodePort") for item in released if isinstance(item, dict)]
        return any(value in needed for value in released)
    if refused.refusal.over_quota:
        return other.key.kind == "ResourceQuota" and other.key.namespace == refused.key.namespace
    is_limited = (
        refused.refusal.status == 403 and refused.refusal.is_decision and not refused.refusal.by_admission
    )
    return is_limited and (
        other.key == Key(*NAMESPACE, "", refused.key.namespace)
        or (other.key.kind in _LIMIT_KINDS and other.key.namespace == refused.key.namespace)
    )


def _expect_cure(step: Step, reason: str) -> None:
    step.problem = None
    step.plan("update" if step.uid else "create", reason)


def _explain_earlier_attempt(step: Step, old: Key) -> None:
    message = (
        f"the server refused {step.key}: {step.refusal}; an earlier sync deleted {old} to make room, and "
        f"restored it because the server still refused; fix the cause, "
        f"and then change the manifest or delete {old}"
    )
    step.problem = error("rejected", message, step.manifest.source)
