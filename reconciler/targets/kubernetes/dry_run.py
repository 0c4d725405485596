"""Asks the server what applying each object would do. Dry runs do not see each other."""

from collections.abc import Collection, Mapping, Sequence

from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.findings import error
from reconciler.core.objects import CRD, NAMESPACE, Key, defined_kind, dig
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.comparer import Comparer
from reconciler.targets.kubernetes.step import Step, rejection

_STAND_IN_NAMESPACE = "default"


class DryRun:
    def __init__(self, comparer: Comparer) -> None:
        self._comparer = comparer
        self._client = comparer.client

    async def examine(self, steps: Sequence[Step], pending: Collection[Step] = ()) -> None:
        """Fills in the steps, stage by stage. `pending` are others that are planned but not yet applied."""
        changes = {step.key: step.change for step in pending if step.change}
        crds = {
            defined_kind(step.manifest.body): step.key
            for step in (*pending, *steps)
            if step.key.group_kind == CRD
        }

        async def examine(step: Step) -> None:
            crd = crds.get(step.key.group_kind)
            await self._examine(step, changes, crd if crd in changes else None)

        # Objects can wait only on those of the first two stages, so the rest go together.
        for number in range(3):
            batch = [step for step in steps if min(apply_order.stage(step.key), 2) == number]
            await for_each(batch, examine)
            changes |= {step.key: step.change for step in batch if step.change and _is_coming(step.change)}

    async def _examine(self, step: Step, earlier: Mapping[Key, Change], crd: Key | None) -> None:
        step.change, step.problem, step.validated = None, None, True
        namespace = Key(*NAMESPACE, "", step.key.namespace)
        if dying := [
            key for key in (namespace, crd) if key and key in earlier and earlier[key].result == "skipped"
        ]:
            step.skip(f"{dying[0]} is being deleted; a sync creates it again once that has ended")
        elif step.resource is None and crd:
            _defer(step, crd)
        elif step.resource is None and sync_annotations.has_option(
            step.manifest.body, "SkipDryRunOnMissingResource=true"
        ):
            step.plan("create", "not validated by the server, which does not have its kind yet")
        elif step.resource is None:
            kind = f"{step.key.kind} in {step.manifest.api_version}"
            message = f"the cluster has no kind {kind}; correct it, or add its CRD"
            step.fail(error("unknown-kind", message, step.manifest.at("kind")))
        elif namespace in earlier and earlier[namespace].action == "create":
            _defer(step, namespace)
            if crd is None:
                await self._try_elsewhere(step, step.resource)
        else:
            try:
                await self._comparer.compare(step, step.resource)
            except ApiError as refusal:
                created = (key for key, change in earlier.items() if change.action == "create")
                await self._refused(
                    step,
                    step.resource,
                    refusal,
                    crd or apply_order.find_missing_dependency(str(refusal), step.key, created),
                )

    async def _refused(self, step: Step, resource: Resource, refusal: ApiError, awaited: Key | None) -> None:
        problem = rejection(step.manifest, refusal)
        if problem.rule == "denied":  # it would be the same for every object of the kind
            raise Failure(problem.rule, problem.message, problem.source)
        step.uid = dig(await self._client.get(resource, step.key.namespace, step.key.name), "metadata", "uid")
        if awaited:
            _defer(step, awaited)
        else:
            step.fail(problem)

    async def _try_elsewhere(self, step: Step, resource: Resource) -> None:
        """A dry run in another namespace finds most mistakes before the new namespace is made."""
        try:
            stand_in = step.manifest.with_metadata(namespace=_STAND_IN_NAMESPACE)
            _, step.validated = await self._comparer.dry_run(resource, stand_in.body)
        except ApiError as refusal:
            # Admission may judge by namespace, and an update is held to the old object's immutable fields.
            by_schema = refusal.status in (400, 422) and "denied" not in str(refusal)
            if refusal.malformed or (
                by_schema and not await self._client.get(resource, _STAND_IN_NAMESPACE, step.key.name)
            ):
                step.fail(rejection(step.manifest, refusal))
        if step.change and (step.validated or step.problem):
            step.explain("")


def _is_coming(change: Change) -> bool:
    """Whether others have to reckon with it. One that is left as it is does not concern them."""
    return change.result != "skipped" or change.action == "create"


def _defer(step: Step, awaited: Key) -> None:
    step.awaits, step.validated = awaited, False
    step.plan("update" if step.uid else "create", f"not validated by the server until {awaited} is applied")
