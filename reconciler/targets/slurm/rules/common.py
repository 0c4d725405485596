"""The helpers that all of Slurm's rules use."""

from collections.abc import Mapping

from reconciler.desired.model import Desired
from reconciler.targets.slurm.items import DesiredSlurm, slurm_of

SLURM = "Slurm"  # the heading in docs/rules.md


def declared_slurm(desired: Desired) -> DesiredSlurm:
    """Return what the revision declares for Slurm. The revision must contain a SlurmCluster."""
    slurm = slurm_of(desired)
    assert slurm
    return slurm


def cluster_annotations(desired: Desired) -> Mapping[str, str]:
    """Return the annotations of the SlurmCluster. These annotations can turn off validation rules."""
    return declared_slurm(desired).cluster.metadata.annotations
