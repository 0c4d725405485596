"""Sync hooks: objects that are made for one sync, and are neither compared nor pruned."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.core import sync_annotations, well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import error
from reconciler.core.objects import Json, annotations_of, dig, is_terminating
from reconciler.core.sync_annotations import FAILED, SUCCEEDED
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff.field_takeover import Takeover, other_reconciler_of
from reconciler.targets.kubernetes.diff.ownership import owning_application
from reconciler.targets.kubernetes.diff.prune_guards import deletion_cascades
from reconciler.targets.kubernetes.object_writer import Writer
from reconciler.targets.kubernetes.step import Step, rejection
from reconciler.targets.waits import Halt
from reconciler.workloads.object_health import has_health, outcome_of

_TTL, _SHORTEST_TTL = "ttlSecondsAfterFinished", 60
_LONGEST_NAME = 63  # a Job's name becomes a label


def hook_steps(step: Step, run: str) -> list[Step]:
    """One for each of its phases. `run` tells this sync's instances from those of another."""
    steps = []
    for phase in sync_annotations.phases_of(step.manifest.body):
        manifest = step.manifest.with_metadata(
            annotations={**annotations_of(step.manifest.body), well_known.HOOK_RUN: f"{run}-{phase}"}
        )
        hook = Step(_named(_lasting(manifest), f"{run}-{phase.lower()}"), step.resource)
        hook.change = replace(hook.plan("create"), hook=phase)
        steps.append(hook)
    return steps


async def check(client: Client, hook: Step, name: str, *, adopt: bool) -> None:
    """Finds a mistake in it before anything is applied. What it needs may not exist yet."""
    if hook.resource is None:
        return
    live = await client.get(hook.resource, hook.key.namespace, hook.key.name)
    if live and (objection := _objection(live, name, adopt)):
        hook.fail(error("other-owner", f"{hook.key} exists, and {objection}", hook.manifest.source))
        return
    hook.takeover = Takeover(hook.manifest, name, adopt)
    try:
        await client.apply(hook.resource, hook.manifest.body, well_known.GROUP, dry_run=True)
    except ApiError as refusal:
        if refusal.malformed or (refusal.status in (400, 422) and not refusal.immutable):
            hook.fail(rejection(hook.manifest, refusal))


def _objection(live: Json, name: str, adopt: bool) -> str:
    if not (sync_annotations.is_hook(live) or owning_application(live) == name):
        return "is no hook; rename the hook"
    if mark := sync_annotations.frozen_by(live):
        return f"has {mark}; remove that to have the hook run"
    rival = (
        None
        if adopt
        else other_reconciler_of(live) or (owning_application(live) != name and owning_application(live))
    )
    return f"{rival} manages it; stop it there, and then take it with --adopt" if rival else ""


async def start(writer: Writer, hook: Step) -> None:
    """An instance that this same sync has started before a crash or a timeout is followed, not run again."""
    resource, key, body = await writer.resource_of(hook), hook.key, hook.manifest.body
    live = await writer.client.get(resource, key.namespace, key.name)
    if live and (objection := _objection(live, writer.name, bool(hook.takeover and hook.takeover.adopt))):
        writer.fail(hook, error("other-owner", f"{key} exists, and {objection}", hook.manifest.source))
        return
    same = (
        live is not None
        and annotations_of(live).get(well_known.HOOK_RUN) == annotations_of(body)[well_known.HOOK_RUN]
    )
    if live and same and outcome_of(live).state != "failed" and not is_terminating(live):
        hook.uid = live["metadata"]["uid"]
        return
    # One that is kept may hold a password that was generated once.
    kept = live is not None and (_is_kept(live) or (hook.manifest.ignored and not has_health(key.group_kind)))
    if live and not kept and (when := await writer.remove(resource, key, live["metadata"]["uid"])):
        raise Halt(key, f"was left by an earlier sync, and had not gone {when}")
    try:
        if kept:
            hook.uid = (await writer.update(hook, resource))["metadata"]["uid"]
        else:
            hook.uid = (await writer.apply(resource, body))["metadata"]["uid"]
    except ApiError as refusal:
        writer.fail(hook, rejection(hook.manifest, refusal))


def _is_kept(body: Json) -> bool:
    return deletion_cascades(body) or sync_annotations.protected_by(body) is not None


async def finish(writer: Writer, hook: Step) -> None:
    assert hook.change
    outcome = outcome_of(None)

    async def ended() -> bool:
        nonlocal outcome
        assert hook.resource
        outcome = outcome_of(await writer.client.get(hook.resource, hook.key.namespace, hook.key.name))
        return outcome.state not in ("progressing", "suspended")

    if has_health(hook.key.group_kind):
        if when := await writer.patience.until(ended, f"the {hook.change.hook} hook {hook.key}"):
            raise Halt(hook.key, f"had not ended {when}: {outcome.reason}")
        if not outcome.is_settled:
            writer.fail(
                hook,
                error(
                    "hook",
                    f"the {hook.change.hook} hook {hook.key} failed: {outcome.reason}",
                    hook.manifest.source,
                ),
            )
            return
    writer.results.record(hook.change, "done")


async def tidy(writer: Writer, hooks: Iterable[Step], *, succeeded: bool) -> None:
    """At the end of the sync, so that a hook's ServiceAccount outlives the Job that needs it."""
    for hook in reversed(
        [each for each in hooks if each.uid and each.resource and not _is_kept(each.manifest.body)]
    ):
        assert hook.resource
        assert hook.uid
        own_end = (
            hook.change is not None and hook.change.hook == "SyncFail" and writer.results.is_done(hook.change)
        )
        if sync_annotations.has_delete_policy(
            hook.manifest.body, SUCCEEDED if succeeded or own_end else FAILED
        ):
            with suppress(Failure):  # the next sync's hook replaces it
                await writer.client.delete(hook.resource, hook.key.namespace, hook.key.name, hook.uid)


def _lasting(manifest: Manifest) -> Manifest:
    """A Job that is deleted as it ends leaves nobody the time to see how."""
    ttl = dig(manifest.body, "spec", _TTL)
    if not isinstance(ttl, int) or ttl >= _SHORTEST_TTL:
        return manifest
    return replace(manifest, body=manifest.body | {"spec": manifest.body["spec"] | {_TTL: _SHORTEST_TTL}})


def _named(manifest: Manifest, suffix: str) -> Manifest:
    prefix = manifest.body["metadata"].get("generateName")
    if prefix != manifest.key.name:
        return manifest
    return manifest.with_metadata(name=prefix[: _LONGEST_NAME - len(suffix)] + suffix, generateName=None)
