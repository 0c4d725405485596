"""Predicts the result of updating one live object, with server-side dry runs.

A plain dry run of the apply is not the whole answer. A sync also takes over the fields that people have set
with kubectl, and it overwrites live fields that make the API server reject the apply.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from reconciler.core import well_known
from reconciler.core.objects import FieldPath, Json, annotations_of, value_at
from reconciler.core.resources import Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff import field_sets, overwrite, stale_fields
from reconciler.targets.kubernetes.diff.exclusive_values import exclusive_paths, without_values_of
from reconciler.targets.kubernetes.diff.field_changes import object_changes
from reconciler.targets.kubernetes.diff.field_takeover import Takeover, with_current_api_version
from reconciler.targets.kubernetes.diff.kept_fields import with_kept_fields
from reconciler.targets.kubernetes.diff.overwrite import Overwrite
from reconciler.targets.kubernetes.diff.ownership import owned_fields
from reconciler.targets.kubernetes.diff.rejections import resolve_field_path

_MAX_RESETS = 6
_STAND_IN_NAME = "npu-reconciler-dry-run"


@dataclass
class UpdatePreview:
    """The predicted update of one object. The methods record in the attributes what the update needs."""

    client: Client
    resource: Resource
    live: Json
    body: Json  # the body to apply
    takeover: Takeover
    is_changed_in_git: bool
    overwrite: Overwrite | None = None
    takes_over: bool = False
    migrates_versions: bool = False  # see `Overwrite`
    # The fields that git does not declare and that the API server keeps, with their values:
    kept_from_git: tuple[tuple[FieldPath, Any], ...] = ()  # git declared these earlier
    kept_from_others: tuple[tuple[FieldPath, Any], ...] = ()  # a person set these
    kept_allocations: tuple[tuple[FieldPath, Any], ...] = ()  # the server would allocate any other value

    async def after_apply(self, applied: Json) -> Json:
        """Return the object as a sync would leave it. `applied` is the result of a dry run of the apply."""
        if self._may_need_overwrite(applied) and (
            result := await self._overwrite_if_different(self._merged_content(self.live), applied)
        ):
            return await self._check_dropped_fields(result)
        self.takes_over = self.takeover.managed_fields(applied) is not None
        return await self._check_dropped_fields(
            await self._after_takeover(applied) if self.takes_over else applied
        )

    async def after_overwrite(self, *, migrates_versions: bool) -> Json | ApiError:
        """Return the object as a sync would leave it, although the API server rejects a plain apply.

        Return the API server's error if it also rejects the object without the live fields in the way.
        """
        self.migrates_versions = migrates_versions
        content: Json | None = self._merged_content(
            with_current_api_version(self.live) if migrates_versions else self.live
        )
        errors: list[ApiError] = []
        while content and len(errors) <= _MAX_RESETS:
            result = await self._try_content(content)
            if isinstance(result, dict):
                self._plan_overwrite(content)
                return await self._check_dropped_fields(result)
            errors.append(result)
            content = overwrite.with_refused_fields_reset(content, self.body, result.fields)
        return errors[0]

    async def is_any_update_refused(self) -> bool:
        """Return whether the API server refuses even to add an annotation to the live object."""
        annotations = {**annotations_of(self.live), _STAND_IN_NAME: "true"}
        content = self.live | {"metadata": self.live["metadata"] | {"annotations": annotations}}
        return isinstance(await self._try_content(content), ApiError)

    def _may_need_overwrite(self, applied: Json) -> bool:
        """Return whether an apply that succeeds may still give another object than a creation would."""
        if self.takeover.has_moved_fields(self.live) or overwrite.loses_emptied_map(
            self.body, self.live, applied
        ):
            return True
        # After a takeover, the apply would remove the last keys of an emptied map, and so drop the map too.
        return bool(self.takeover.managed_fields(applied)) and overwrite.has_emptied_map(self.body, applied)

    def _merged_content(self, live: Json) -> Json:
        ours, others = self.takeover.field_sets_after(live)
        if self.takeover.has_moved_fields(self.live):
            ours = field_sets.union([ours, stale_fields.undeclared_fields(self.body, live)])
        return dict(overwrite.merged_content(live, self.body, ours, others))

    async def _try_content(self, content: Json) -> Json | ApiError:
        manager = well_known.field_manager(self.takeover.application)
        try:
            return await self.client.replace_content(self.resource, self.live, content, manager, dry_run=True)
        except ApiError as api_error:
            if not api_error.is_decision:
                raise
            return api_error

    def _plan_overwrite(self, content: Json) -> None:
        self.overwrite = Overwrite(self.live, content, self.migrates_versions)
        self.takes_over = True

    async def _overwrite_if_different(self, content: Json, applied: Json) -> Json | None:
        """Plan an overwrite with `content` and return its result, if that differs from `applied`."""
        result = await self._try_content(content)
        if isinstance(result, ApiError) or not object_changes(applied, result):
            return None
        self._plan_overwrite(content)
        return result

    async def _after_takeover(self, applied: Json) -> Json:
        """Return `applied` without the fields that the takeover lets the apply remove."""
        content = self.takeover.result(applied)
        if content == applied:
            return applied
        result = await self._try_content(content)
        if isinstance(result, ApiError):
            # After a takeover of a field that cannot be removed, every apply would fail.
            paths = await self._find_unremovable(applied, content, result.fields)
            self.takeover = replace(self.takeover, unremovable=tuple(paths))
            self.kept_from_others = tuple((path, value_at(applied, path)) for path in paths)
            result = await self._try_content(self.takeover.result(applied))
            self.takes_over = isinstance(result, dict) and self.takeover.managed_fields(applied) is not None
        elif any(change.before == [] for change in object_changes(applied, result)):
            self._plan_overwrite(content)  # an apply does not remove an empty list
        return result if isinstance(result, dict) else applied

    async def _find_unremovable(
        self, applied: Json, content: Json, refused: Collection[str]
    ) -> list[FieldPath]:
        """Return the paths of the fields that `content` lacks, and that the API server refuses to remove."""
        suspects = {resolve_field_path(applied, name) for name in refused} or {()}
        removed = [
            change.steps
            for change in object_changes(applied, content)
            if any(
                change.steps[: len(path)] == path or path[: len(change.steps)] == change.steps
                for path in suspects
            )
        ]
        return [
            path
            for path in removed
            if isinstance(await self._try_content(overwrite.without_fields(applied, [path])), ApiError)
        ]

    async def _check_dropped_fields(self, after: Json) -> Json:
        """Find the fields that git no longer declares, but that the API server silently keeps in `after`.

        Return `after`, without those of the fields that a patch can remove.
        """
        ours, others = self.takeover.field_sets_after(self.live)
        after = await self._without_stale_fields(after, others)
        ours.pop("f:metadata", None)
        dropped = field_sets.difference(field_sets.absent_from(ours, self.body), others)
        kept = {
            steps: path
            for steps, path in field_sets.leaves(dropped, after).items()
            if not isinstance(value_at(after, path), dict) and value_at(after, path) is not None
        }
        fresh = await self._create_afresh() if kept else None
        if fresh is None:
            return after
        fresh_paths = field_sets.leaves(dropped, fresh)
        defaults = {steps: value_at(fresh, fresh_paths[steps]) for steps in kept if steps in fresh_paths}
        differing = {
            steps: path
            for steps, path in kept.items()
            if value_at(after, path) != defaults.get(steps) and _STAND_IN_NAME not in str(defaults.get(steps))
        }
        allocated = list(exclusive_paths(after))
        formerly_declared = field_sets.leaves(
            (owned_fields(self.live, self.takeover.application) or {}).get("fields", {}), after
        )
        for steps, path in differing.items():
            field = (path, value_at(after, path))
            if any(other[: len(path)] == path for other in allocated):
                self.kept_allocations += (field,)
            elif field[1] is None:
                continue  # it was removed as the alias of another field
            elif result := await self._remove_with_aliases(after, path):
                after = result
            elif steps in formerly_declared:
                self.kept_from_git += (field,)
            else:
                self.kept_from_others += (field,)
                self.takeover = replace(self.takeover, unremovable=(*self.takeover.unremovable, path))
                if self.overwrite:  # a patch without the field would leave the field without its owner
                    self._plan_overwrite(with_kept_fields(self.overwrite.content, [field]))
                self.takes_over = bool(self.overwrite or self.takeover.managed_fields(self.live))
        return after

    async def _without_stale_fields(self, after: Json, others: Json) -> Json:
        paths = stale_fields.stale_paths(self.body, after, others, is_changed_in_git=self.is_changed_in_git)
        if not paths:
            return after
        return await self._overwrite_if_different(overwrite.without_fields(after, paths), after) or after

    async def _create_afresh(self) -> Json | None:
        """Return the object that a creation from git would give, or None if the API server refuses one."""
        body = without_values_of(self.body, self.live)
        try:
            return await self.client.create(
                self.resource, body | {"metadata": body["metadata"] | {"name": _STAND_IN_NAME}}, dry_run=True
            )
        except ApiError:
            return None

    async def _remove_with_aliases(self, after: Json, path: FieldPath) -> Json | None:
        """Return `after` without the field at `path`, or None if the API server does not remove the field.

        The server restores a field from an undeclared alias, such as `serviceAccountName` from
        `serviceAccount`. So the aliases are removed too.
        """
        value, parent = value_at(after, path), value_at(after, path[:-1])
        if not isinstance(parent, dict):
            return None
        declared = value_at(self.body, path[:-1]) or {}
        aliases = [(*path[:-1], name) for name in parent if parent[name] == value and name not in declared]
        content = overwrite.without_fields(after, aliases)
        result = await self._try_content(content) if len(aliases) > 1 else None
        if not isinstance(result, dict) or value_at(result, path) == value:
            return None
        self._plan_overwrite(content)
        return result
