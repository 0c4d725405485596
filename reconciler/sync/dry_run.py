"""Asks the server what applying each object would do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import Resource
from reconciler.plan import order, recreate, rejections
from reconciler.plan.digests import Live, summarise
from reconciler.plan.fields import object_changes
from reconciler.plan.ownership import owned_fields, owner
from reconciler.spec import marks
from reconciler.spec.documents import Manifest
from reconciler.spec.findings import Failure, Finding, error
from reconciler.spec.objects import CRD, NAMESPACE, Json, Key, defined_kind, dig, is_terminating
from reconciler.spec.outcome import Action, Change

_STAND_IN_NAMESPACE = "default"
_REREADS = 3


@dataclass
class Step:
    """One declared object, and what a sync has to do about it."""

    manifest: Manifest
    resource: Resource | None  # None while the server lacks the kind
    seed: Json | None = field(default=None, repr=False)  # the data that a ConfigMap is made with, and no more
    drift: bool = False  # git has not changed it since the last sync
    uid: str | None = None
    live: Live | None = None  # set once the object is known to be in sync
    change: Change | None = None
    after: Json | None = field(default=None, repr=False)  # the dry run's answer to an update
    claim: bool = False  # no value changes, but which fields we own does
    awaits: Key | None = None  # a new object that this one needs first
    validated: bool = True
    problem: Finding | None = None

    @property
    def key(self) -> Key:
        return self.manifest.key

    @property
    def writes(self) -> bool:
        return self.claim or (self.change is not None and self.change.result == "planned")

    def plan(self, action: Action) -> Change:
        self.change = Change(action, self.manifest.api_version, self.key, self.manifest.source)
        return self.change

    def fail(self, problem: Finding) -> None:
        self.problem = problem
        (self.change or self.plan("update" if self.uid else "create")).result = "failed"


def rejection(manifest: Manifest, refusal: ApiError) -> Finding:
    text = refusal.finding.message
    message = (
        f"{manifest.key}: {text}"
        if refusal.finding.rule == "denied"
        else f"the server refused {manifest.key}: {text}"
    )
    return error(refusal.finding.rule, message, rejections.locate(manifest, refusal.fields, text))


class DryRun:
    def __init__(self, client: Client, name: str, *, adopt: bool, hold: str) -> None:
        """With a reason to `hold`, nothing is deleted to be made again."""
        self._hold = hold
        self._client = client
        self._name = name
        self._adopt = adopt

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
            batch = [step for step in steps if min(order.stage(step.key), 2) == number]
            await for_each(batch, examine)
            changes |= {step.key: step.change for step in batch if step.change}

    async def _examine(self, step: Step, earlier: Mapping[Key, Change], crd: Key | None) -> None:
        step.change, step.problem, step.validated = None, None, True
        namespace = Key(*NAMESPACE, "", step.key.namespace)
        if dying := [
            key for key in (namespace, crd) if key and key in earlier and earlier[key].result == "skipped"
        ]:
            _postpone(step, f"{dying[0]} is being deleted")
        elif step.resource is None and crd:
            _defer(step, crd)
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
                await self._compare(step, step.resource)
            except ApiError as refusal:
                created = (key for key, change in earlier.items() if change.action == "create")
                await self._refused(
                    step, step.resource, refusal, crd or order.awaited(str(refusal), step.key, created)
                )

    async def _compare(self, step: Step, resource: Resource) -> None:
        for _ in range(_REREADS):
            after, is_new = await self._dry_run(resource, step.manifest)
            live = None if is_new else await self._client.get(resource, step.key.namespace, step.key.name)
            if live is None:
                step.plan("create")
                return
            fields = object_changes(live, after)
            # If somebody wrote between the two requests, the difference may be theirs.
            if not fields or dig(live, "metadata", "resourceVersion") == dig(
                after, "metadata", "resourceVersion"
            ):
                break
        assert live
        step.uid = live["metadata"]["uid"]
        if (other := owner(live)) not in (None, self._name) and not self._adopt:
            message = (
                f"{step.key} is synced under the name {other}; remove it from one, or take it with --adopt"
            )
            step.fail(error("other-owner", message, step.manifest.source))
        elif is_terminating(live):
            _postpone(step, "it is being deleted")
        elif fields:
            step.plan("update").fields, step.after = fields, after
            if recreate.is_needed(step.manifest, live, fields, drift=step.drift):
                await self._plan_recreation(step, resource, live)
        elif owned_fields(live, self._name) != owned_fields(after, self._name):
            step.claim = True  # or a later edit of such a field would slip past the digest
        else:
            step.live = summarise(live, self._name)

    async def _plan_recreation(self, step: Step, resource: Resource, live: Json) -> None:
        assert step.change
        step.change.action, step.change.reason, step.after = "recreate", recreate.cost(live), None
        if why := recreate.refusal(step.manifest) or self._hold:
            step.change.result, step.change.reason = "skipped", why
            return
        try:  # admission may refuse a new object where it lets an edit through
            await self._client.create(resource, step.manifest.body, dry_run=True)
        except ApiError as refusal:
            if refusal.reason != "AlreadyExists":
                step.fail(rejection(step.manifest, refusal))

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
            _, step.validated = await self._dry_run(resource, stand_in)
        except ApiError as refusal:
            # Admission may judge by namespace, and an update is held to the old object's immutable fields.
            by_schema = refusal.status in (400, 422) and "denied" not in str(refusal)
            if refusal.malformed or (by_schema and not await self._exists_elsewhere(step, resource)):
                step.fail(rejection(step.manifest, refusal))
        if step.change and (step.validated or step.problem):
            step.change.reason = ""

    async def _exists_elsewhere(self, step: Step, resource: Resource) -> bool:
        return await self._client.get(resource, _STAND_IN_NAMESPACE, step.key.name) is not None

    async def _dry_run(self, resource: Resource, manifest: Manifest) -> tuple[Json, bool]:
        return await self._client.apply(
            resource, manifest.body, marks.field_manager(self._name), dry_run=True
        )


def _postpone(step: Step, why: str) -> None:
    change = step.plan("create")
    change.result, change.reason = "skipped", f"{why}; a sync creates it again once that has ended"


def _defer(step: Step, awaited: Key) -> None:
    step.awaits, step.validated = awaited, False
    step.plan(
        "update" if step.uid else "create"
    ).reason = f"not validated by the server until {awaited} is applied"
