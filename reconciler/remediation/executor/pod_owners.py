"""Detaches a pod from its ReplicaSet, hands it back, and confirms its replacement before an eviction."""

from reconciler.cluster.pods import Pod
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, is_terminating
from reconciler.core.resources import DEPLOYMENTS, PODS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.remediation.surge.owner_changes import OwnerChange
from reconciler.remediation.surge.progress import AWAITING_CREATION
from reconciler.state.ledger import Move
from reconciler.workloads.owner import controller_of


async def change_owner(client: Client, change: OwnerChange) -> bool:
    """Give a pod its new controller, and return False if the pod or that Deployment has gone.

    Raise `ApiError` if the change is refused.
    """
    pod, owner = change
    assert pod.owner
    if not change.is_hand_back:
        # A Deployment that was deleted with `--cascade=orphan` would take the pod with it.
        deployment = await client.get(DEPLOYMENTS, pod.namespace, owner.key.name)
        if not _is_alive(deployment, owner.uid):
            return False
    reference = {"apiVersion": owner.api_version, "kind": owner.key.kind, "name": owner.key.name}
    origin = None if change.is_hand_back else f"{pod.owner.key.name}/{pod.owner.uid}"
    metadata = {
        "namespace": pod.namespace,
        "name": pod.name,
        "uid": pod.uid,
        "labels": {well_known.DETACHED_LABEL: None if change.is_hand_back else "true"},
        "annotations": {well_known.DETACHED_FROM: origin},
        # `blockOwnerDeletion` is left out, because some clusters ask for a further permission to set it.
        "ownerReferences": [
            {"$patch": "delete", "uid": pod.owner.uid},
            reference | {"uid": owner.uid, "controller": True},
        ],
    }
    try:
        patched = await client.strategic_merge(PODS, {"metadata": metadata}, manager=well_known.GROUP)
    except ApiError as refusal:
        if refusal.status == 404 or refusal.other_uid or "metadata.uid" in refusal.fields:
            return False
        raise
    controller = controller_of(patched)
    if controller is None or controller.uid != owner.uid:
        raise ApiError(422, {"message": "an admission webhook undid the change of owner"}, secret=False)
    return True


async def has_detached_pods(client: Client) -> bool:
    """Return whether the cluster has a detached pod. Return False if the account may not list pods."""
    try:
        async for pods, _ in client.pages(PODS, selector=well_known.DETACHED_LABEL):
            if any(Pod.of(body).detached_from for body in pods):
                return True
    except ApiError as refusal:
        if refusal.status != 403:
            raise
    return False


def with_answer(move: Move, refusal: str, now: float) -> Move:
    """Return the move after its pod was detached, or after that was refused for the reason `refusal`."""
    if move.surge is None or move.closed or move.leader_uid or (move.is_replacing and not refusal):
        return move  # a later decision has already advanced it
    if refusal:
        reason = f"the replacement cannot be started first, because {refusal}"
        return move.with_changes(
            state="waiting", reason=reason, surge=None, evicts_first=refusal, detach_refused_at=now
        )
    surge = move.surge.with_changes(detached_at=now)
    return move.with_changes(state="waiting", reason=AWAITING_CREATION, surge=surge)


def why_not_detachable(refusal: Failure) -> str:
    """Return why a pod cannot be detached, or "" if a retry of the refused request may succeed."""
    if not isinstance(refusal, ApiError):
        return ""
    if refusal.is_decision:
        return f"the API server refused to detach it from its ReplicaSet: {refusal}"
    if refusal.status == 403:
        return (
            "the reconciler may not patch pods; to allow that, apply the output of `reconciler install` again"
        )
    return ""


async def is_still_replaced(client: Client, move: Move) -> bool:
    """Return whether the API server confirms that a pod is detached, and that its replacement is Ready.

    The snapshot that the decision read may be behind, and the eviction cannot be undone.
    """
    assert move.surge
    old = await client.get(PODS, move.namespace, move.pod)
    if not (old and _is_alive(old, move.uid) and Pod.of(old).detached_from):
        return False
    if not move.surge.replacement:
        return True
    new = await client.get(PODS, move.namespace, move.surge.replacement)
    return new is not None and _is_alive(new, move.surge.replacement_uid) and Pod.of(new).ready


def _is_alive(body: Json | None, uid: str) -> bool:
    return body is not None and body["metadata"]["uid"] == uid and not is_terminating(body)
