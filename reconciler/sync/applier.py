"""Carries a plan out. After the first failure nothing more is applied, and nothing is pruned."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import NODES
from reconciler.plan import order, prune
from reconciler.plan.digests import Digester, summarise
from reconciler.spec import marks
from reconciler.spec.findings import Failure, error, errors_in
from reconciler.spec.objects import CRD, SECRET, condition, labels_of
from reconciler.sync import jobs
from reconciler.sync.dry_run import Step, rejection
from reconciler.sync.plan import NodeStep, Plan, Removal
from reconciler.sync.waiting import Patience, await_components

Part = TypeVar("Part", NodeStep, Removal)

_CRD_TIMEOUT = 60
_SETTLE_TIMEOUT = 5  # for the server's caches to learn of an object that we have just applied
_POLL = 0.05
_CONFLICT_ATTEMPTS = 8


async def carry_out(client: Client, plan: Plan, superseded: Callable[[], bool] = lambda: False) -> None:
    """Leaves each change done, failed or skipped, even if it raises."""
    try:
        if not errors_in(plan.findings):
            await _Applier(client, plan, Patience(plan.overrides.timeout, superseded)).run()
    finally:
        skip_rest(plan)


def skip_rest(plan: Plan) -> None:
    for change in plan.changes:
        if change.result == "planned":
            change.result = "skipped"


class _Applier:
    def __init__(self, client: Client, plan: Plan, patience: Patience) -> None:
        self._patience = patience
        self._client = client
        self._plan = plan
        self._name = plan.desired.name

    async def run(self) -> None:
        plan, had_work = self._plan, self._plan.has_work
        if plan.digester.key is None and any(step.key.group_kind == SECRET for step in plan.steps):
            plan.digester = Digester(await store.create_digest_key(self._client))
        await plan.slot.write(self._client, plan.announced())
        for phase in (self._foundation, self._validate_rest, self._add_labels, self._objects, self._prune):
            await phase()
            if self._failed or plan.cut_short:
                return
        inventory = plan.settled()
        if had_work or inventory != plan.slot.value:
            await plan.slot.write(self._client, inventory.model_copy(update={"synced_at": time.time()}))
        for change in plan.declarations:
            if change.result == "planned":
                change.result = "done"

    @property
    def _failed(self) -> bool:
        return bool(errors_in(self._plan.findings))

    async def _foundation(self) -> None:
        steps = [step for step in self._plan.steps if order.stage(step.key) == order.FOUNDATION]
        await for_each([step for step in steps if step.writes], self._apply)
        if not self._failed:
            crds = [step for step in steps if step.key.group_kind == CRD and step.change and step.live]
            await for_each(crds, self._established)

    async def _validate_rest(self) -> None:
        """Dry-runs what had to wait for a new object. Nothing else is applied until all have passed."""
        dry_run = self._plan.dry_run(self._client)
        steps = [step for step in self._plan.steps if not step.validated]
        deadline = time.monotonic() + _SETTLE_TIMEOUT
        while steps:
            discovery = Discovery(self._client)
            for step in steps:
                step.resource = await discovery.resource(step.manifest.api_version, step.key.kind)
            again = {step.key for step in steps}
            await dry_run.examine(
                steps, [each for each in self._plan.steps if each.writes and each.key not in again]
            )
            steps = [step for step in steps if step.problem or not step.validated]
            awaited = {step.awaits for step in steps}
            needed = [step for step in self._plan.steps if step.key in awaited and step.writes]
            if self._failed and time.monotonic() < deadline:
                await asyncio.sleep(10 * _POLL)
            elif needed and not self._failed:
                await for_each(needed, self._apply)
                deadline = time.monotonic() + _SETTLE_TIMEOUT
            else:
                return

    async def _add_labels(self) -> None:
        await self._relabel([node for node in self._plan.nodes if not node.relabelling.stale(node.live)])

    async def _objects(self) -> None:
        for _, group in itertools.groupby(
            self._plan.steps, lambda step: order.manifest_order(step.manifest)[0]
        ):
            if not (self._failed or self._plan.cut_short):
                steps = [step for step in group if step.writes]
                await for_each(steps, self._apply)
                if not self._failed:
                    await await_components(self._client, self._plan, steps, self._patience)

    async def _prune(self) -> None:
        await self._relabel(self._plan.nodes)
        for _, removals in itertools.groupby(self._plan.removals, lambda each: order.stage(each.entry.key)):
            if not self._failed:
                await for_each(removals, self._delete)

    async def _apply(self, step: Step) -> None:
        assert step.resource
        action = step.change.action if step.change else None
        if action == "recreate" and not await jobs.clear(self._client, step, self._patience):
            return
        deadline = time.monotonic() + (_SETTLE_TIMEOUT if step.awaits else 0)
        while True:
            try:
                if action in ("create", "recreate"):
                    await jobs.sow(self._client, step, self._plan.steps)
                applied = await self._client.apply(
                    step.resource, step.manifest.body, marks.field_manager(self._name)
                )
                break
            except ApiError as refusal:
                if time.monotonic() >= deadline:
                    step.fail(rejection(step.manifest, refusal))
                    return
                await asyncio.sleep(4 * _POLL)
        step.live, step.claim = summarise(applied.body, self._name), False
        step.uid = step.live.uid
        if step.change:
            step.change.result, step.change.reason = "done", ""

    async def _established(self, step: Step) -> None:
        assert step.resource
        deadline = time.monotonic() + _CRD_TIMEOUT
        while True:
            crd = await self._client.get(step.resource, "", step.key.name) or {}
            names = condition(crd, "NamesAccepted")
            if names.get("status") == "False" or time.monotonic() > deadline:
                why = (
                    names["message"]
                    if names.get("status") == "False"
                    else f"not established in {_CRD_TIMEOUT}s"
                )
                step.fail(
                    error(
                        "rejected", f"{step.key} cannot be served: {why}", step.manifest.at("spec", "names")
                    )
                )
                return
            if condition(crd, "Established").get("status") == "True":
                return
            await asyncio.sleep(_POLL)

    async def _relabel(self, nodes: Sequence[NodeStep]) -> None:
        await for_each(nodes, lambda node: self._attempt(node, self._patch_node))

    async def _patch_node(self, node: NodeStep) -> None:
        """Never an apply, which would create a missing Node."""
        body = await self._client.get(NODES, "", node.name)
        if body and (labels := node.relabelling.patch(labels_of(body))):
            metadata = {
                "name": node.name,
                "resourceVersion": body["metadata"]["resourceVersion"],
                "labels": labels,
            }
            await self._client.merge(NODES, {"metadata": metadata}, manager=marks.field_manager(self._name))
        else:
            node.change = None

    async def _delete(self, removal: Removal) -> None:
        await self._attempt(removal, self._delete_if_unchanged)

    async def _delete_if_unchanged(self, removal: Removal) -> None:
        assert removal.change
        key = removal.entry.key
        # The applies took time, and somebody may have protected or taken the object since.
        body = await self._client.get(removal.resource, key.namespace, key.name)
        if body is None:
            return
        declared_uids = {step.uid for step in self._plan.steps if step.uid and step.key.name == key.name}
        action, reason = prune.verdict(body, self._name, declared_uids)
        if action == "delete" and body["metadata"]["uid"] == removal.uid:
            await self._client.delete(removal.resource, key.namespace, key.name, removal.uid)
        else:
            removal.change.result, removal.change.reason = (
                "skipped",
                reason or "it changed after the plan was made",
            )

    async def _attempt(self, part: Part, write: Callable[[Part], Awaitable[None]]) -> None:
        """Makes a planned change. `write` reads afresh, so after a conflict it can simply go again."""
        change = part.change
        if change is None or change.result != "planned":
            return
        for attempts_left in reversed(range(_CONFLICT_ATTEMPTS)):
            try:
                await write(part)
                break
            except ApiError as refusal:
                if refusal.status == 409 and attempts_left:
                    continue
                change.result = "failed"
                raise Failure(
                    refusal.finding.rule, f"cannot {change.action} {change.key}: {refusal}", change.source
                ) from None
        if change.result == "planned":
            change.result = "done"
