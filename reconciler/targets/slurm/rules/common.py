"""The helpers that all of Slurm's rules use."""

from collections.abc import Mapping

from reconciler.desired.model import Desired
from reconciler.targets.slurm.items import DesiredSlurm, slurm_of

SLURM = "Slurm"  # the heading in docs/rules.md


def declared_slurm(desired: Desired) -> DesiredSlurm:
    """Return the revision's Slurm cluster. Slurm's rules run only on a revision that has one."""
    slurm = slurm_of(desired)
    assert slurm
    return slurm


def cluster_annotations(desired: Desired) -> Mapping[str, str]:
    """Return the annotations of the SlurmCluster. An annotation there can turn off a validation rule."""
    return declared_slurm(desired).cluster.metadata.annotations
