"""Rule `vertex-immutable`: Vertex AI does not allow some settings to change after a cluster is created.

This rule compares two revisions, so it runs only in `plan --base`. `RULE` only describes the rule, and
`rule_for_base` adds the check function.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm import items
from reconciler.targets.slurm.items import of_kind, slurm_of
from reconciler.targets.slurm.rules.common import SLURM, cluster_annotations, declared_slurm


def rule_for_base(base: Desired) -> Rule:
    """Return a copy of the rule `vertex-immutable` that compares a revision with the revision `base`."""
    return replace(RULE, check_repository=partial(_check_against_base, base))


def _check_against_base(base: Desired, desired: Desired, context: RuleContext) -> Iterator[Finding]:
    old, new = slurm_of(base), declared_slurm(desired)
    if not (old and old.on_vertex and new.on_vertex and old.cluster.key == new.cluster.key):
        return
    before = of_kind(old.items, items.SETTING)
    after = of_kind(new.items, items.SETTING)
    changed = {
        name: after[name].source if name in after else new.at()
        for name in sorted((before.keys() | after.keys()) - set(items.PHASES))
        if old.setting(name) != new.setting(name)
    }
    if old.cluster.spec.home_directory_storage != new.cluster.spec.home_directory_storage:
        changed["homeDirectoryStorage"] = new.at("home_directory_storage")
    for name, source in changed.items():
        message = (
            f"Vertex AI does not allow {name} to change after the cluster is created; create a new cluster, "
            f"or if your cluster allows the change, add the annotation {well_known.ALLOW}: {RULE.id}"
        )
        yield RULE.error(message, source)


RULE = Rule(
    id="vertex-immutable",
    topic=SLURM,
    error_when=(
        "With `--base`: the revision changes a setting that cannot be changed on an existing Vertex "
        "AI cluster"
    ),
    waiver_annotations=cluster_annotations,
)
