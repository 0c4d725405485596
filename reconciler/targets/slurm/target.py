"""Defines the Slurm target, which renders, validates, imports and exports a `SlurmCluster`.

The same target also covers Slurm clusters that Vertex AI runs.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from reconciler.api.documents import Document
from reconciler.api.models import Declaration
from reconciler.api.node_pool import NodePool
from reconciler.core.changes import Change
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error
from reconciler.desired.model import Desired
from reconciler.desired.rules.checker import Checker
from reconciler.desired.rules.rule import Rule
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm import items, vertex
from reconciler.targets.slurm.formats import conf_file
from reconciler.targets.slurm.items import DesiredSlurm, slurm_of
from reconciler.targets.slurm.kind import SlurmCluster
from reconciler.targets.slurm.render import desired_slurm
from reconciler.targets.slurm.rules.checks import vertex_immutable
from reconciler.targets.slurm.rules.registry import SLURM_RULES
from reconciler.targets.target import ImportedFiles, Target


def _export_conf_file(desired: Desired) -> str:
    return conf_file.render_file(_require_slurm(desired, "slurm").items)


def _export_vertex_spec(desired: Desired) -> str:
    spec = vertex.export_slurm_spec(_require_slurm(desired, "vertex").cluster)
    return json.dumps({"orchestratorSpec": {"slurmSpec": spec}}, indent=2) + "\n"


def _require_slurm(desired: Desired, exporter: str) -> DesiredSlurm:
    if slurm := slurm_of(desired):
        return slurm
    raise Failure(
        "usage", f"--target {exporter} needs a SlurmCluster, but the repository declares none; declare one"
    )


def _run_rules(rules: Sequence[Rule], desired: Desired) -> list[Finding]:
    if slurm_of(desired) is None:
        return []
    # Slurm's rules use no Kubernetes object, so the checker need not visit them.
    return Checker(rules).check(replace(desired, manifests=()))


class SlurmTarget(Target):
    """The target that renders, validates, imports and exports the kind `SlurmCluster`."""

    name = items.TARGET
    title = "Slurm"
    suspension_effect = "no node is drained"
    kinds: Mapping[str, type[Declaration]] = {SlurmCluster.__name__: SlurmCluster}
    exporters: Mapping[str, Callable[[Desired], str]] = {
        "slurm": _export_conf_file,
        "vertex": _export_vertex_spec,
    }
    importers: Mapping[str, Callable[[Document], ImportedFiles]] = {"vertex": vertex.import_cluster}

    def render(
        self,
        declarations: Sequence[tuple[Document, Declaration]],
        pools: Mapping[str, NodePool],
        findings: list[Finding],
    ) -> DesiredSlurm | None:
        clusters = [(document, item) for document, item in declarations if isinstance(item, SlurmCluster)]
        if not clusters:
            return None
        (first_document, cluster), *duplicates = clusters
        for document, _ in duplicates:
            message = (
                f"a SlurmCluster is already declared at {first_document.source}; "
                "make each SlurmCluster a separate application, with its own --config file"
            )
            findings.append(error("duplicate", message, document.source))
        return first_document.compute_cached(desired_slurm, cluster, pools)

    def check(self, desired: Desired) -> list[Finding]:
        return _run_rules(SLURM_RULES, desired)

    def check_selected(self, desired: Desired, *, is_selected: bool) -> None:
        if (slurm := slurm_of(desired)) is None:
            return
        if slurm.on_vertex and (is_selected or not desired.needs_kubernetes):
            message = (
                "this cluster cannot be synced, because Vertex AI runs it and the reconciler never calls "
                "Vertex; review changes with `plan --base`, "
                "and send Vertex the output of: reconciler render --target vertex"
            )
            raise Failure("usage", message, slurm.at("platform"))
        if not slurm.on_vertex and not is_selected:
            message = "the Slurm controller's address is unknown; give your Slurm settings file with --slurm"
            raise Failure("usage", message, slurm.at())

    def changes_between(self, base: Desired, desired: Desired) -> list[Change]:
        from reconciler.targets.slurm.diff.item_changes import changes_between

        return changes_between(slurm_of(base), slurm_of(desired), prunes=desired.revision.config.prune)

    def review_offline(self, base: Desired, desired: Desired, outcome: Outcome) -> None:
        outcome.findings += _run_rules([vertex_immutable.rule_for_base(base)], desired)


SLURM_TARGET: Target = SlurmTarget()
